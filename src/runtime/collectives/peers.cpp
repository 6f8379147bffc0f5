#include "runtime/collectives/peers.h"

#include <optional>
#include <set>

#include "support/error.h"
#include "support/os/files.h"
#include "support/os/library.h"
#include "support/settings.h"

namespace canter {
namespace {

using gloo_module::Receiver;

// The module lies beside the library that this code is in.
const gloo_module::Functions* load_gloo() {
  void* module = os::open_library(os::to_text(os::own_library_path().replace_filename("libcanter_gloo.so")));
  void* entry = module != nullptr ? os::find_symbol(module, gloo_module::kEntryPoint) : nullptr;
  if (entry == nullptr) {
    fail(ErrorKind::Unsupported,
         "programs that span processes need Gloo, on Linux: install libgloo0, or libgloo-dev before building Canter "
         "({})",
         os::library_error());
  }
  return reinterpret_cast<const gloo_module::Functions* (*)()>(entry)();
}

// Throws the message, if `call` gives one.
void checked(const std::function<void(Receiver error)>& call) {
  std::optional<std::string> message;
  call({&message, [](void* to, const char* text, size_t size) {
          static_cast<std::optional<std::string>*>(to)->emplace(text, size);
        }});
  if (message) fail(ErrorKind::Invalid, "{}", *message);
}

bool succeeds(const std::function<void()>& work) noexcept try {
  work();
  return true;
} catch (...) {
  return false;
}

}  // namespace

std::chrono::milliseconds peer_timeout() {
  constexpr int64_t kDefault = 600;
  return std::chrono::seconds(integer_setting("CANTER_TIMEOUT", 1, 1'000'000).value_or(kDefault));
}

Peers::Peers(int process, std::string address, SharedTable table)
    : process_(process), address_(std::move(address)), table_(std::move(table)) {}

Peers::~Peers() {
  if (network_ != nullptr) gloo_->close(network_);
}

void Peers::open() {
  const gloo_module::Store store = {
      &table_,
      [](void* table, const char* key, const char* value, size_t size) {
        return succeeds([&] { static_cast<SharedTable*>(table)->put(key, {value, size}); });
      },
      [](void* table, const char* key, Receiver receiver) {
        return succeeds([&] {
          const std::string value = static_cast<SharedTable*>(table)->get(key);
          receiver.receive(receiver.context, value.data(), value.size());
        });
      }};
  gloo_ = load_gloo();
  checked([&](Receiver error) {
    network_ = gloo_->open(address_.c_str(), process_, peer_timeout().count(), store, error);
  });
}

std::unique_lock<std::mutex> Peers::connect(std::span<const int> processes) {
  std::unique_lock turn(turn_);
  if (network_ == nullptr) open();
  // Everyone goes in rising order, so no circle of them can wait for each other.
  for (const int other : std::set(processes.begin(), processes.end())) {
    if (other != process_) checked([&](Receiver error) { gloo_->connect(network_, other, error); });
  }
  return turn;
}

void Peers::exchange(std::span<const Message> messages, const std::function<void()>& meanwhile) {
  std::exception_ptr failure;
  std::function<void()> caught = [&] {
    try {
      meanwhile();
    } catch (...) {
      failure = std::current_exception();
      abandon();
    }
  };
  const auto call = [](void* work) { (*static_cast<std::function<void()>*>(work))(); };
  checked([&](Receiver error) {
    gloo_->exchange(network_, messages.data(), messages.size(), call, &caught, error);
    if (failure) std::rethrow_exception(failure);
  });
}

void Peers::abandon() { gloo_->abandon(network_); }

}  // namespace canter
