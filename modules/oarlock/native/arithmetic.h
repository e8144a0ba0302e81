// The arithmetic around each step of an environment. On a few numbers, NumPy's calls cost far more than their sums.
// Both parts give the very bits that NumPy gives.

#pragma once

#include <pybind11/numpy.h>

#include <utility>
#include <vector>

namespace py = pybind11;

template <typename Number>
using Contiguous = py::array_t<Number, py::array::c_style>;

// As np.clip, which keeps a NaN.
inline double clipped(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

// From a policy's actions [n, size] to those of a Box of float32, as in envs/spaces/actions.py.
struct ActionScale {
  std::vector<double> centre, radius, low, high;

  Contiguous<float> apply(Contiguous<float> actions) const {
    size_t size = centre.size();
    if (actions.ndim() != 2 || size_t(actions.shape(1)) != size) throw py::value_error("Actions must be [n, size].");
    Contiguous<float> scaled({actions.shape(0), actions.shape(1)});
    const float* in = actions.data();
    float* out = scaled.mutable_data();
    for (py::ssize_t row = 0; row < actions.shape(0); ++row) {
      for (size_t i = 0; i < size; ++i) *out++ = clipped(centre[i] + radius[i] * *in++, low[i], high[i]);
    }
    return scaled;
  }
};

// A MuJoCo robot that runs forward, for envs/quick/locomotion.py. The arrays are the simulator's own, but for `obs`.
struct Runner {
  py::object simulate;
  Contiguous<double> controls, positions, velocities;
  Contiguous<float> obs;  // the positions but for the first, and then the velocities
  float control_weight;
  double speed_limit;  // of the velocities in `obs`

  // Simulate one step and write `obs`. Return the distance gained, and the cost of the controls.
  std::pair<double, double> move(Contiguous<float> action) {
    if (action.size() != controls.size() || obs.size() != positions.size() - 1 + velocities.size()) {
      throw py::value_error("The action or the observation does not fit the robot.");
    }
    std::copy_n(action.data(), action.size(), controls.mutable_data());
    double before = positions.at(0);
    simulate();
    float* out = std::copy_n(positions.data() + 1, positions.size() - 1, obs.mutable_data());
    for (py::ssize_t i = 0; i < velocities.size(); ++i) out[i] = clipped(velocities.at(i), -speed_limit, speed_limit);
    float squares = 0;  // NumPy too adds fewer than 8 numbers one by one
    for (py::ssize_t i = 0; i < action.size(); ++i) squares += action.data()[i] * action.data()[i];
    return {positions.at(0) - before, control_weight * squares};
  }
};
