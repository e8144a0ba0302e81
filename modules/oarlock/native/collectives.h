// A communicator's collectives within its node. They turn to Python only for what is rare, or needs MPI.

#pragma once

#include <pybind11/functional.h>
#include <pybind11/numpy.h>
#include <sched.h>

#include <chrono>
#include <map>

#include "gil.h"
#include "handles.h"
#include "node.h"

namespace py = pybind11;

// The Python functions that `Collectives` calls.
struct Duties {
  py::object keep_waiting;  // (have_come): return once `have_come()` is true, or end the job
  py::object stay_in_touch;  // (): give a sign of life, and listen for failures
  py::object nodes_agree;  // (header): whether the first ranks of all nodes have this header
  py::object sum_between_nodes;  // (sums): add the other nodes' sums, in place
  py::object disagree;  // (count): end the job, since not all ranks came to sum this many numbers
  py::object sum_otherwise;  // (local, total): make a sum while there is no node
};

class Collectives : public HasHandle<Collectives>, private Surroundings {
 public:
  explicit Collectives(Duties duties) : python_(duties) {}

  bool agree(int64_t header) {
    return counted([&] { return node->agree(header, *this); });
  }

  template <typename Number>
  bool sum(const Number* local, Number* total, size_t count, int64_t header) {
    return counted([&] { return node->sum(local, total, count, header, *this); });
  }

  // The sum that compiled code makes.
  void sum_compiled(const float* local, float* total, size_t count) {
    ++compiled_sums[count * sizeof(float)];
    if (!node) {
      in_python([&] { python_.sum_otherwise(view(local, count), view(total, count)); });
    } else if (!sum(local, total, count, kCompiledHeaders + count)) {
      in_python([&] { python_.disagree(count); });
    }
  }

  Node* node = nullptr;
  py::object node_owner;
  int64_t count = 0;  // of the collectives so far
  double seconds = 0;  // spent in them, without the time in Python
  std::map<size_t, int64_t> compiled_sums;  // how many there have been, by their bytes

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr auto kSpin = std::chrono::milliseconds(2);  // a longer wait is Python's, which has a time limit
  static constexpr auto kTouch = std::chrono::milliseconds(50);
  static constexpr int64_t kCompiledHeaders = int64_t{1} << 32;  // those from Python are below this

  template <typename Collective>
  bool counted(Collective collective) {
    ++count;
    Clock::time_point began = Clock::now();
    in_python_ = {};
    bool agreed = collective();
    Clock::time_point now = Clock::now();
    seconds += std::chrono::duration<double>(now - began - in_python_).count();
    if (agreed && now > next_touch_) {
      next_touch_ = now + kTouch;
      in_python([&] { python_.stay_in_touch(); });
    }
    return agreed;
  }

  template <typename Call>
  void in_python(Call call) {
    Clock::time_point began = Clock::now();
    Gil gil;
    call();
    in_python_ += Clock::now() - began;
  }

  // A NumPy array over these numbers, which must not be kept.
  template <typename Number>
  static py::array_t<Number> view(const Number* numbers, size_t count) {
    return py::array_t<Number>(count, numbers, py::none());
  }

  void wait_until(const std::function<bool()>& have_come) override {
    for (Clock::time_point deadline = Clock::now() + kSpin; !have_come(); sched_yield()) {
      if (Clock::now() > deadline) return in_python([&] { python_.keep_waiting(have_come); });
    }
  }

  bool nodes_agree(int64_t header) override {
    bool same = false;
    in_python([&] { same = python_.nodes_agree(header).cast<bool>(); });
    return same;
  }

  void sum_between_nodes(float* sums, size_t count) override {
    in_python([&] { python_.sum_between_nodes(view(sums, count)); });
  }

  void sum_between_nodes(double* sums, size_t count) override {
    in_python([&] { python_.sum_between_nodes(view(sums, count)); });
  }

  Duties python_;
  Clock::duration in_python_{};
  Clock::time_point next_touch_{};
};
