// Entering Python from a thread of XLA's.

#pragma once

#include <pybind11/pybind11.h>

// Holds Python's lock. It keeps the thread's Python state for the next time, as making one takes longer than a step.
class Gil {
 public:
  Gil() {
    if (!PyGILState_GetThisThreadState()) {
      PyGILState_Ensure();  // which is never released
      PyEval_SaveThread();
    }
    before_ = PyGILState_Ensure();
  }

  Gil(const Gil&) = delete;

  ~Gil() { PyGILState_Release(before_); }

 private:
  PyGILState_STATE before_;
};
