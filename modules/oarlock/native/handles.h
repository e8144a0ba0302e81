// Objects that compiled code can name. A program takes the handle as data, so the compile cache can keep the program.

#pragma once

#include <cstdint>
#include <mutex>
#include <stdexcept>
#include <unordered_map>

// A base for `Self`, which gives each of its objects a number for as long as the object lives.
template <typename Self>
class HasHandle {
 public:
  HasHandle() {
    std::lock_guard lock(mutex_);
    handle_ = ++last_;
    living_[handle_] = this;
  }

  HasHandle(const HasHandle&) = delete;

  ~HasHandle() {
    std::lock_guard lock(mutex_);
    living_.erase(handle_);
  }

  uint32_t handle() const { return handle_; }

  static Self& with_handle(uint32_t handle) {
    std::lock_guard lock(mutex_);
    auto found = living_.find(handle);
    if (found == living_.end()) throw std::runtime_error("A compiled function has outlived the job that made it.");
    return static_cast<Self&>(*found->second);
  }

 private:
  uint32_t handle_;
  static inline uint32_t last_ = 0;
  static inline std::mutex mutex_;
  static inline std::unordered_map<uint32_t, HasHandle*> living_;
};
