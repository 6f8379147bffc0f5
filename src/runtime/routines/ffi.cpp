// Calls XLA FFI handlers: LAPACK's, which jaxlib carries, and the user's own.
#include <future>
#include <list>
#include <mutex>
#include <protozero/pbf_reader.hpp>
#include <thread>

#include "abi/routines.h"
#include "runtime/collectives/ordinal.h"
#include "runtime/routines/ffi_abi.h"
#include "runtime/routines/host.h"
#include "runtime/routines/routines.h"
#include "support/error.h"
#include "support/thread_pool.h"

namespace canter {
namespace ffi {

struct Failure {
  std::string message;
};

struct Future {
  std::promise<Failure*> outcome;
  std::future<Failure*> result = outcome.get_future();

  // The waiter frees the future as soon as it wakes, so the promise is moved out first.
  Failure* settle(Failure* failure) {
    std::promise<Failure*>(std::move(outcome)).set_value(failure);
    return nullptr;
  }
};

// A handler may wait for the tasks that it schedules, so each gets a thread of its own for the length of the call.
struct Context {
  int device_ordinal = DeviceOrdinal::current();
  std::mutex mutex;
  std::list<std::jthread> tasks;
};

namespace {

Failure* unsupported(void* /*args*/) {
  return new Failure{"Canter gives FFI handlers no state, user data, scratch memory, stream or run id"};
}

Failure* schedule(ContextArgs<Task>* args) {
  try {
    const std::scoped_lock lock(args->context->mutex);
    args->context->tasks.emplace_back(args->field.run, args->field.data);
  } catch (const std::system_error&) {
    args->field.run(args->field.data);
  }
  return nullptr;
}

constexpr Api kApi = {
    .header = {sizeof(Api), nullptr},
    .version_header = {sizeof(Header) + 2 * sizeof(int), nullptr},
    .major_version = 0,
    .minor_version = 3,
    .create_failure = [](CreateFailureArgs* args) { return new Failure{args->message}; },
    .failure_message = [](FailureArgs* args) { args->message = args->failure->message.c_str(); },
    .destroy_failure = [](FailureArgs* args) { delete args->failure; },
    .register_handler = unsupported,
    .stream = unsupported,
    .register_type = unsupported,
    .user_data = unsupported,
    .set_state = unsupported,
    .get_state = unsupported,
    .allocate = unsupported,
    .free = unsupported,
    .schedule = schedule,
    .thread_count = [](ContextArgs<int64_t*>* args) -> Failure* {
      *args->field = canter::thread_count();
      return nullptr;
    },
    .create_future = [](FutureArgs* args) -> Failure* {
      args->future = new Future;
      return nullptr;
    },
    .complete_future = [](FutureArgs* args) { return args->future->settle(nullptr); },
    .fail_future = [](FutureArgs* args) { return args->future->settle(args->failure); },
    .run_id = unsupported,
    .device_ordinal = [](ContextArgs<int32_t>* args) -> Failure* {
      args->field = args->context->device_ordinal;
      return nullptr;
    },
};

int abi_type(DType dtype) {
  using enum DType;
  static constexpr std::pair<DType, int> kTypes[] = {{Bool, 1},
                                                     {I8, 2},
                                                     {I16, 3},
                                                     {I32, 4},
                                                     {I64, 5},
                                                     {U8, 6},
                                                     {U16, 7},
                                                     {U32, 8},
                                                     {U64, 9},
                                                     {F16, 10},
                                                     {F32, 11},
                                                     {F64, 12},
                                                     {C64, 15},
                                                     {BF16, 16},
                                                     {Token, 17},
                                                     {C128, 18},
                                                     {F8E5M2, 19},
                                                     {F8E4M3FN, 20},
                                                     {F8E4M3B11FNUZ, 23},
                                                     {F8E5M2FNUZ, 24},
                                                     {F8E4M3FNUZ, 25},
                                                     {F8E4M3, 28},
                                                     {F8E3M4, 29},
                                                     {F8E8M0FNU, 33}};
  for (const auto& [ours, theirs] : kTypes) {
    if (ours == dtype) return theirs;
  }
  fail(ErrorKind::Unsupported, "Canter cannot pass {} to an FFI handler", info(dtype).name);
}

// Owns a dictionary's entries, at addresses that do not move.
class DecodedDictionary {
 public:
  explicit DecodedDictionary(const std::string& bytes) {
    for (protozero::pbf_reader call(bytes); call.next(ffi_field::kEntry);) add(call.get_message());
    view_ = {.size = std::ssize(kinds_), .kinds = kinds_.data(), .names = names_.data(), .values = values_.data()};
  }

  const Dictionary& view() const { return view_; }

 private:
  struct Entry {
    std::string name;
    std::vector<char> bytes;  // Aligned for any element.
    Text name_text, text;
    Scalar scalar;
    Array array;
    std::unique_ptr<DecodedDictionary> nested;
  };

  void add(protozero::pbf_reader fields) {
    Entry& entry = entries_.emplace_back();
    DType dtype = DType::U8;
    while (fields.next()) {
      const auto field = static_cast<ffi_field::Entry>(fields.tag());
      if (field == ffi_field::kName) {
        entry.name = fields.get_string();
      } else if (field == ffi_field::kElementType) {
        dtype = static_cast<DType>(fields.get_int32());
      } else {
        add_value(entry, field, dtype, fields.get_bytes());
      }
    }
    entry.name_text = {entry.name.data(), entry.name.size()};
    names_.push_back(&entry.name_text);
  }

  void add_value(Entry& entry, ffi_field::Entry field, DType dtype, const std::string& bytes) {
    const auto push = [&](EntryKind kind, const void* value) {
      kinds_.push_back(kind);
      values_.push_back(value);
    };
    entry.bytes.assign(bytes.c_str(), bytes.c_str() + bytes.size() + 1);
    const char* data = entry.bytes.data();
    if (field == ffi_field::kText) push(EntryKind::Text, &(entry.text = {data, bytes.size()}));
    if (field == ffi_field::kScalar) push(EntryKind::Scalar, &(entry.scalar = {abi_type(dtype), data}));
    if (field == ffi_field::kArray) {
      push(EntryKind::Array, &(entry.array = {abi_type(dtype), bytes.size() / byte_width(dtype), data}));
    }
    if (field == ffi_field::kDictionary) {
      entry.nested = std::make_unique<DecodedDictionary>(bytes);
      push(EntryKind::Dictionary, &entry.nested->view());
    }
  }

  std::list<Entry> entries_;
  std::vector<EntryKind> kinds_;
  std::vector<const Text*> names_;
  std::vector<const void*> values_;
  Dictionary view_;
};

class Call {
 public:
  Call(const RoutineStep& step, Handler handler)
      : name_(step.name), handler_(handler), inputs_(step.inputs), attributes_(step.config) {
    for (protozero::pbf_reader call(step.config); call.next(ffi_field::kBuffer);) {
      Port port = {.address = ports_.size()};
      for (protozero::pbf_reader fields = call.get_message(); fields.next();) {
        const int64_t value = fields.get_int64();
        if (fields.tag() == ffi_field::kDType) port.dtype = abi_type(static_cast<DType>(value));
        if (fields.tag() == ffi_field::kSize) port.sizes.push_back(value);
        if (fields.tag() == ffi_field::kSameAs) port.address = inputs_ + value;
      }
      ports_.push_back(std::move(port));
    }
    expect(ports_.size() == step.specs.size(), "an FFI call describes each of its buffers");
    kinds_.assign(ports_.size(), kBufferKind);
  }

  void operator()(void* const* addresses) const {
    std::vector<Buffer> buffers(ports_.size());
    std::vector<Buffer*> pointers(ports_.size());
    for (size_t i = 0; i < ports_.size(); ++i) {
      const Port& port = ports_[i];
      buffers[i] = {.dtype = port.dtype,
                    .data = addresses[port.address],
                    .rank = std::ssize(port.sizes),
                    .sizes = port.sizes.data()};
      pointers[i] = &buffers[i];
    }
    Context context;
    CallFrame frame = {
        .api = &kApi,
        .context = &context,
        .operands = {.size = inputs_, .kinds = kinds_.data(), .buffers = pointers.data()},
        .results = {.size = std::ssize(ports_) - inputs_, .kinds = kinds_.data(), .buffers = pointers.data() + inputs_},
        .attributes = attributes_.view()};
    std::unique_ptr<Failure> failure(handler_(&frame));
    if (const std::unique_ptr<Future> future(frame.future); future && !failure) failure.reset(future->result.get());
    if (failure) fail(ErrorKind::Invalid, "{}: {}", name_, failure->message);
  }

 private:
  struct Port {
    size_t address = 0;
    int dtype = 0;
    Ints sizes;
  };

  std::string name_;
  Handler handler_;
  int64_t inputs_;
  DecodedDictionary attributes_;
  std::vector<Port> ports_;
  std::vector<int> kinds_;
};

}  // namespace
}  // namespace ffi

Routine prepare_ffi_call(const RoutineStep& step) {
  void* handler = host().find_handler != nullptr ? host().find_handler(step.name.c_str()) : nullptr;
  if (handler == nullptr && is_lapack_call(step.name)) return prepare_lapack_call(step);
  if (handler == nullptr) {
    fail(ErrorKind::Unsupported,
         "custom_call: no handler is registered for '{}'. In JAX, register one with "
         "jax.ffi.register_ffi_target(..., platform=\"canter\")",
         step.name);
  }
  return [call = std::make_shared<const ffi::Call>(step, reinterpret_cast<ffi::Handler>(handler))](
             void* const* buffers) { (*call)(buffers); };
}

}  // namespace canter
