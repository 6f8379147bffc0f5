#include "api/pjrt/processes.h"

#include <charconv>
#include <memory>

#include "api/pjrt/table.h"
#include "support/error.h"

namespace canter::pjrt {
namespace {

// The host makes its errors with a function of ours.
const MakeFailure kMakeFailure = [](int code, const char* message, size_t size) {
  return new Failure{code, {message, size}};
};

void check(Failure* result) {
  const std::unique_ptr<Failure> failure(result);
  if (failure) fail(ErrorKind::Invalid, "{}", failure->message);
}

}  // namespace

SharedTable shared_table(const ClientCreateArgs& args) {
  const auto put = [store = args.store](const std::string& name, std::string_view value) {
    const std::string key = "canter/" + name;
    PutArgs call = {{sizeof call, nullptr}, list_of(key), list_of(value), &kMakeFailure, store.put_context};
    check(store.put(&call));
  };
  const auto get = [store = args.store](const std::string& name) {
    const std::string key = "canter/" + name;
    GetArgs call = {{sizeof call, nullptr},
                    list_of(key),
                    static_cast<int>(peer_timeout().count()),
                    &kMakeFailure,
                    store.get_context};
    check(store.get(&call));
    const std::unique_ptr<char, void (*)(char*)> owner(call.value, call.release);
    return std::string(call.value, call.size);
  };
  return {put, get};
}

std::vector<int> count_devices(const SharedTable& table, int process, int processes, int own_count) {
  table.put(fmt::format("devices/{}", process), std::to_string(own_count));
  std::vector<int> counts(processes);
  for (int other = 0; other < processes; ++other) {
    try {
      const std::string text = table.get(fmt::format("devices/{}", other));
      std::from_chars(text.data(), text.data() + text.size(), counts[other]);
    } catch (const Error& error) {
      fail(error.kind(), "process {} did not start Canter within {} s, which CANTER_TIMEOUT sets: {}", other,
           peer_timeout().count() / 1000, error.what());
    }
  }
  return counts;
}

}  // namespace canter::pjrt
