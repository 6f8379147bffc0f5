// Calls on buffers, and their contexts.
#include <atomic>

#include "api/c/buffer.h"
#include "api/c/handles.h"
#include "runtime/model/tensor.h"
#include "runtime/routines/host.h"
#include "support/os/interrupt.h"

using namespace canter;
using namespace canter::capi;

struct canter_context {
  HostCallScope::Handler handler;
  std::atomic<uint8_t> is_cancelled = 0;
};

namespace {

using Memories = std::vector<canter_buffer::Memory>;

void call_back(canter_callback callback, void* user, const RoutineStep& step, void* const* buffers) {
  std::vector<canter_tensor> tensors;
  for (const TensorSpec& spec : step.specs) tensors.push_back(bundle::tensor_of(spec, buffers[tensors.size()]));
  const char* failure = callback(user, step.config.c_str(), tensors.data(), step.inputs, tensors.data() + step.inputs,
                                 tensors.size() - step.inputs);
  if (failure != nullptr) fail(ErrorKind::Invalid, "a callback failed: {}", failure);
}

Memories checked_arguments(const bundle::Function& function, std::span<canter_buffer* const> arguments) {
  if (function.sizing() != nullptr)
    fail(ErrorKind::Unsupported, "{} has sizes that vary, so takes tensors and not buffers", function.signature);
  std::vector<canter_tensor> types;
  Memories memories;
  const runtime::Device& device = function.executable().device();
  for (const canter_buffer* argument : arguments) {
    types.push_back(required(argument, "an argument")->type());
    const runtime::Device& own = memories.emplace_back(argument->memory())->device();
    if (&own == &device) continue;
    fail(ErrorKind::Invalid, "argument {} of {} is on {}, but the program is on {}", types.size() - 1, function.name,
         own.info().name, device.info().name);
  }
  function.choose(types, /*need_data=*/false);
  return memories;
}

// A result takes over the memory of its alias if nobody else has that: no buffer, other call or other argument.
Memories place_results(const bundle::Function& function, const Memories& arguments) {
  Memories results;
  for (size_t i = 0; i < function.result_count; ++i) {
    const int32_t alias = function.result_aliases[i];
    const bool is_free = alias >= 0 && arguments[alias].use_count() == 1;
    const size_t bytes = function.slots()[function.parameter_count + i].bytes;
    results.push_back(is_free ? arguments[alias] : function.executable().device().allocate(bytes));
  }
  return results;
}

}  // namespace

canter_error* canter_context_create(canter_callback callback, void* user, canter_context** context) {
  return guarded([&] {
    *required(context, "context") = nullptr;
    HostCallScope::Handler handler;
    if (callback != nullptr) handler = std::bind_front(call_back, callback, user);
    *context = new canter_context{std::move(handler)};
  });
}

void canter_context_cancel(canter_context* context) {
  if (context != nullptr) context->is_cancelled = 1;
}

void canter_context_free(canter_context* context) { delete context; }

canter_error* canter_call_buffers(canter_instance* instance, const canter_function* function, canter_context* context,
                                  canter_buffer* const* arguments, const uint8_t* donated, size_t argument_count,
                                  canter_buffer** results, size_t result_count) {
  return guarded([&] {
    const bundle::Function& callee = required(instance, "instance")->model().own(function);
    if (result_count != callee.result_count)
      fail(ErrorKind::Invalid, "{} has {} results, not {}", callee.signature, callee.result_count, result_count);
    if (result_count > 0) std::fill_n(required(results, "results"), result_count, nullptr);
    const Memories inputs = checked_arguments(callee, list(arguments, argument_count, "arguments"));
    for (size_t i = 0; donated != nullptr && i < argument_count; ++i) {
      if (donated[i] != 0) arguments[i]->discard();
    }
    const Memories outputs = place_results(callee, inputs);

    const HostCallScope::Handler none;
    const HostCallScope host_calls(context != nullptr ? context->handler : none);
    std::optional<BorrowedInterrupt> cancelling;
    if (context != nullptr) cancelling.emplace(context->is_cancelled);
    instance->submit(callee, inputs, outputs);

    std::vector<std::unique_ptr<canter_buffer>> made;
    for (size_t i = 0; i < result_count; ++i)
      made.push_back(std::make_unique<canter_buffer>(bundle::spec_of(callee.results[i]), outputs[i]));
    for (size_t i = 0; i < result_count; ++i) results[i] = made[i].release();
  });
}
