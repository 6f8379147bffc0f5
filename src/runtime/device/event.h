// Knowing when a device has done some work.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>

namespace canter::runtime {

// Hears that work has ended, with its error or null. It must not throw.
using Completion = std::function<void(std::exception_ptr failure)>;

// Counts a device's submissions, which end in order. See Event for each method.
class Timeline {
 public:
  virtual bool has_reached(uint64_t submission) = 0;
  virtual void wait(uint64_t submission) = 0;
  virtual void when_reached(uint64_t submission, Completion done) = 0;

 protected:
  ~Timeline() = default;
};

// The end of some work. It is a plain value, and any thread may use it.
class Event {
 public:
  Event() = default;  // Of work that has ended already.
  Event(Timeline& timeline, uint64_t submission) : timeline_(&timeline), submission_(submission) {}

  // Never waits. This and wait() throw if the device has failed.
  bool is_ready() const { return timeline_ == nullptr || timeline_->has_reached(submission_); }

  void wait() const {
    if (timeline_ != nullptr) timeline_->wait(submission_);
  }

  // Returns at once. `done` is called now if the work has ended, and otherwise later, on a thread of the device's.
  void then(Completion done) const {
    if (is_ready()) return done(nullptr);
    timeline_->when_reached(submission_, std::move(done));
  }

 private:
  Timeline* timeline_ = nullptr;
  uint64_t submission_ = 0;
};

}  // namespace canter::runtime
