// Filling the function table. Every entry turns exceptions into errors that the caller owns.
#pragma once

#include <string>
#include <type_traits>

#include "api/pjrt/abi.h"

namespace canter::pjrt {

struct Failure {
  int code;  // An absl status code.
  std::string message;
};

// The exception that is being handled, as a failure.
Failure* current_failure() noexcept;

// Gives the bytes to the caller.
OwnedList<char> hand_over(std::string bytes);

// The C function for a handler: a lambda with no captures that takes its arguments by reference.
template <typename Handler>
void* entry_point(Handler /*handler*/) {
  const auto wrap = []<typename Args>(void (*)(Args&)) {
    return +[](Args* args) noexcept -> Failure* {
      try {
        Handler()(*args);
        return nullptr;
      } catch (...) {
        return current_failure();
      }
    };
  };
  return reinterpret_cast<void*>(wrap(+Handler()));
}

class Table {
 public:
  explicit Table(Api& api) : api_(api) {}

  template <typename Handler>
  void on(Slot slot, Handler handler) {
    api_.slots[static_cast<size_t>(slot)] = entry_point(handler);
  }

  // For a Query: `getter` maps the object to the answer.
  template <typename Object, typename Getter>
  void answer(Slot slot, Getter /*getter*/) {
    using Answer = std::invoke_result_t<Getter, Object&>;
    on(slot, [](Query<Object, Answer>& query) { query.answer = Getter()(*query.object); });
  }

 private:
  Api& api_;
};

void add_event_functions(Table& table);
void add_client_functions(Table& table);
void add_buffer_functions(Table& table);
void add_executable_functions(Table& table);

// The chain of extensions.
const Extension* extensions();
// The Profiler extension, in front of `next`. `api` has its error functions.
const Extension* profiler_extension(const Api& api, const Extension* next);

}  // namespace canter::pjrt
