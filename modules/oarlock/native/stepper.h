// Steps environments that live in Python, from inside a compiled loop.

#pragma once

#include <pybind11/numpy.h>

#include <cfenv>
#include <chrono>
#include <cmath>
#include <cstring>
#include <exception>
#include <utility>
#include <vector>

#include "handles.h"

namespace py = pybind11;

// An array [row, column] that a step writes.
struct Field {
  py::array array;
  char kind;  // NumPy's letter for its type

  explicit Field(py::array array) : array(array), kind(array.dtype().char_()) {
    bool is_known = kind == 'f' || kind == 'd' || kind == '?';
    if (!is_known || array.ndim() != 2 || !(array.flags() & py::array::c_style)) {
      throw py::value_error("A field must be a contiguous matrix of float32, float64 or bool.");
    }
  }

  // Write one row as float32, and return where it ends.
  float* copy_row(size_t row, float* out) const {
    if (kind == 'f') return copy_as<float>(row, out);
    return kind == 'd' ? copy_as<double>(row, out) : copy_as<bool>(row, out);
  }

  template <typename Number>
  float* copy_as(size_t row, float* out) const {
    return std::copy_n(static_cast<const Number*>(array.data()) + row * array.shape(1), array.shape(1), out);
  }
};

// Calls `step(actions, is_finite)` with a new array like `like_actions`, and gives the `fields` side by side.
// `is_finite` says whether the first field, which holds the observations that were acted on, is all finite.
class Stepper : public HasHandle<Stepper> {
 public:
  Stepper(py::object step, py::array like_actions, const std::vector<py::array>& fields)
      : step_(step),
        action_type_(like_actions.dtype()),
        action_shape_(like_actions.shape(), like_actions.shape() + like_actions.ndim()),
        action_bytes_(like_actions.nbytes()),
        fields_(fields.begin(), fields.end()) {
    if (fields_.empty() || fields_[0].kind != 'f') throw py::value_error("The first field must be float32.");
    for (const Field& field : fields_) record_size_ += field.array.size();
    std::fegetenv(&usual_arithmetic_);
  }

  // The caller holds Python's lock.
  // An exception cannot pass through compiled code as it is. It is kept, and the remaining steps do nothing.
  void step(const void* actions, size_t action_bytes, float* record, size_t record_size) {
    if (action_bytes != action_bytes_ || record_size != record_size_) {
      throw std::invalid_argument("The policy's actions do not have the shape that the environments take.");
    }
    auto began = std::chrono::steady_clock::now();
    // XLA rounds the tiniest numbers to 0, and the simulators must compute as they do when an episode is replayed.
    std::fenv_t xlas_arithmetic;
    std::fegetenv(&xlas_arithmetic);
    std::fesetenv(&usual_arithmetic_);
    try {
      if (!error_) step_(py::array(action_type_, action_shape_, actions), is_finite());
    } catch (...) {
      error_ = std::current_exception();
    }
    for (py::ssize_t row = 0; row < fields_[0].array.shape(0); ++row) {
      for (const Field& field : fields_) record = field.copy_row(row, record);
    }
    std::fesetenv(&xlas_arithmetic);
    seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  }

  // After a loop: raise what a step has raised, or return the seconds that the steps took.
  double finish() {
    double seconds = std::exchange(seconds_, 0);
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    return seconds;
  }

 private:
  bool is_finite() const {
    const float* first = static_cast<const float*>(fields_[0].array.data());
    return std::all_of(first, first + fields_[0].array.size(), [](float x) { return std::isfinite(x); });
  }

  py::object step_;
  py::dtype action_type_;
  std::vector<py::ssize_t> action_shape_;
  size_t action_bytes_;
  std::vector<Field> fields_;
  size_t record_size_ = 0;
  std::fenv_t usual_arithmetic_;
  std::exception_ptr error_;
  double seconds_ = 0;
};
