#include "api/pjrt/event.h"

#include <condition_variable>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "api/pjrt/table.h"
#include "support/error.h"

namespace canter::pjrt {
namespace {

// It is shared with the work, since the host may destroy an event before it is ready.
class Outcome {
 public:
  void set(const std::exception_ptr& failure) {
    std::unique_lock lock(mutex_);
    is_set_ = true;
    failure_ = failure;
    const std::vector<runtime::Completion> listeners = std::exchange(listeners_, {});
    lock.unlock();
    changed_.notify_all();
    for (const runtime::Completion& listener : listeners) listener(failure);
  }

  bool is_set() {
    const std::lock_guard lock(mutex_);
    return is_set_;
  }

  // Throws the failure.
  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_set_; });
    if (failure_) std::rethrow_exception(failure_);
  }

  void then(runtime::Completion listener) {
    std::unique_lock lock(mutex_);
    if (!is_set_) return listeners_.push_back(std::move(listener));
    lock.unlock();
    listener(failure_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_set_ = false;
  std::exception_ptr failure_;
  std::vector<runtime::Completion> listeners_;
};

Failure* to_failure(const std::exception_ptr& exception) try {
  if (exception) std::rethrow_exception(exception);
  return nullptr;
} catch (...) {
  return current_failure();
}

}  // namespace

struct Event {
  std::shared_ptr<Outcome> outcome;  // Null in ready_event().
};

Event* ready_event() {
  static Event event;
  return &event;
}

Event* event_of(const std::function<void(runtime::Completion)>& start) {
  const auto outcome = std::make_shared<Outcome>();
  start([outcome](const std::exception_ptr& failure) { outcome->set(failure); });
  return new Event{outcome};
}

Event* event_of(const runtime::Event& work) try {
  if (work.is_ready()) return ready_event();
  return event_of([&](runtime::Completion done) { work.then(std::move(done)); });
} catch (const Error&) {
  return event_of([](const runtime::Completion& done) { done(std::current_exception()); });
}

void add_event_functions(Table& table) {
  table.answer<Event>(Slot::EventIsReady, [](Event& event) { return !event.outcome || event.outcome->is_set(); });
  table.on(Slot::EventDestroy, [](Call<Event>& call) {
    if (call.object != ready_event()) delete call.object;
  });
  for (const Slot slot : {Slot::EventError, Slot::EventAwait}) {
    table.on(slot, [](Call<Event>& call) {
      if (call.object->outcome) call.object->outcome->wait();
    });
  }
  table.on(Slot::EventOnReady, [](OnReadyArgs& args) {
    // The callback may destroy the event.
    const std::shared_ptr<Outcome> outcome = args.object->outcome;
    if (!outcome) return args.callback(nullptr, args.context);
    outcome->then([callback = args.callback, context = args.context](const std::exception_ptr& failure) {
      callback(to_failure(failure), context);
    });
  });
}

}  // namespace canter::pjrt
