// The plugin's entry point and its errors.
#include <algorithm>
#include <new>
#include <utility>

#include "api/pjrt/table.h"
#include "canter/canter.h"
#include "runtime/routines/host.h"
#include "support/error.h"

namespace canter::pjrt {
namespace {

constexpr int kCancelled = 1, kInvalidArgument = 3, kResourceExhausted = 8, kUnimplemented = 12, kInternal = 13;

// The newest StableHLO that we ask hosts to send.
constexpr int64_t kStablehloVersion[] = {1, 17, 0};

Failure out_of_memory{kResourceExhausted, "out of memory"};

int status_code(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Invalid: return kInvalidArgument;
    case ErrorKind::Unsupported: return kUnimplemented;
    case ErrorKind::Exhausted: return kResourceExhausted;
    case ErrorKind::Cancelled: return kCancelled;
    case ErrorKind::Internal: break;
  }
  return kInternal;
}

Failure* make_failure(int code, const char* message) noexcept {
  try {
    return new Failure{code, code == kInternal ? fmt::format("this is a bug in Canter: {}", message) : message};
  } catch (...) {
    return &out_of_memory;
  }
}

// Hosts probe some of these on every compile, so they do not throw.
template <size_t kSlot>
Failure* unimplemented(void* /*args*/) noexcept {
  char message[64] = {};
  fmt::format_to_n(message, sizeof message - 1, "Canter does not implement PJRT function {}", kSlot);
  return make_failure(kUnimplemented, message);
}

void add_basic_functions(Table& table) {
  table.on(Slot::ErrorDestroy, [](Call<Failure>& call) {
    if (call.object != &out_of_memory) delete call.object;
  });
  table.answer<Failure>(Slot::ErrorMessage, [](Failure& failure) { return list_of(failure.message); });
  table.answer<Failure>(Slot::ErrorGetCode, [](Failure& failure) { return failure.code; });

  for (const Slot slot : {Slot::ErrorForEachPayload, Slot::PluginInitialize, Slot::ClientUpdateGlobalProcessInfo}) {
    table.on(slot, [](Header& /*args*/) {});
  }
  table.on(Slot::TopologyCreate, [](Header& /*args*/) {
    fail(ErrorKind::Unsupported,
         "topology not implemented: Canter compiles for its own devices, which CANTER_DEVICES counts; for another "
         "machine, export a .canter file");
  });
  table.on(Slot::PluginAttributes, [](PluginAttributesArgs& args) {
    static const NamedValue version = {.name = list_of(std::string_view("stablehlo_current_version")),
                                       .kind = NamedValue::Kind::Integers,
                                       .integers = kStablehloVersion,
                                       .size = std::size(kStablehloVersion)};
    args.attributes = {&version, 1};
  });
}

Api make_api() {
  Api api = {.struct_size = sizeof(Api),
             .version_header = {sizeof(Header) + 2 * sizeof(int), nullptr},
             .major_version = 0,
             .minor_version = kMinorVersion};
  [&]<size_t... kSlots>(std::index_sequence<kSlots...>) {
    ((api.slots[kSlots] = reinterpret_cast<void*>(&unimplemented<kSlots>)), ...);
  }(std::make_index_sequence<static_cast<size_t>(Slot::Count)>());
  Table table(api);
  add_basic_functions(table);
  add_event_functions(table);
  add_client_functions(table);
  add_buffer_functions(table);
  add_executable_functions(table);
  api.extensions = profiler_extension(api, extensions());
  return api;
}

}  // namespace

Failure* current_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return make_failure(status_code(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return make_failure(kInternal, error.what());
  } catch (...) {
    return make_failure(kInternal, "an exception of an unknown type");
  }
}

OwnedList<char> hand_over(std::string bytes) {
  auto* owner = new std::string(std::move(bytes));
  return {list_of(*owner), owner, [](void* text) { delete static_cast<std::string*>(text); }};
}

}  // namespace canter::pjrt

extern "C" CANTER_API const void* GetPjrtApi() {
  static const canter::pjrt::Api api = canter::pjrt::make_api();
  return &api;
}

extern "C" CANTER_API void canter_set_host(decltype(canter::Host::find_handler) find_handler,
                                           decltype(canter::Host::call_back) call_back) {
  canter::host() = {find_handler, call_back};
}
