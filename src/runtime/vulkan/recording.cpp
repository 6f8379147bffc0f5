#include "runtime/vulkan/recording.h"

#include <algorithm>

#include "support/error.h"
#include "support/thread_pool.h"

namespace canter::vulkan {
namespace {

constexpr double kDispatchOperations = 2e6;  // What a dispatch costs however little it does.

const DispatchStep& launch_of(const Step& step) { return std::get<DispatchStep>(step.action); }

// Cuts the step into dispatches, and starts a new batch whenever one has come to enough work.
void add_dispatches(std::vector<Batch>& batches, const Step& step, uint32_t first_address) {
  const DispatchStep& launch = launch_of(step);
  const double share = std::min(static_cast<double>(launch.most_at_once) / static_cast<double>(launch.workgroups), 1.0);
  const double operations = static_cast<double>(step.flops + step.bytes) * share + kDispatchOperations;
  for (int64_t first = 0; first < launch.workgroups; first += launch.most_at_once) {
    if (batches.empty() || batches.back().operations + operations > kMostOperationsAtOnce) batches.emplace_back();
    batches.back().dispatches.push_back({&step, first_address, static_cast<uint32_t>(first)});
    batches.back().operations += operations;
  }
}

}  // namespace

Recording::Recording(Context& context, const Program& program, const RoutineResolver& resolver)
    : context_(context),
      control_flow_(program.steps, resolver, add_dispatches),
      table_(context, context.heap, control_flow_.addresses().size() * sizeof(VkDeviceAddress)),
      pipelines_(program.code.size()) {
  parallel_for(std::ssize(pipelines_), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) pipelines_[i] = context.pipelines.get(*program.code[i]);
  });
  const auto lock = context.lock();
  try {
    control_flow_.for_each_launch([this](Batch& batch) { record(batch); });
  } catch (...) {
    release();
    throw;
  }
}

Recording::~Recording() {
  if (context_.is_forked()) return;
  try {
    context_.queue.wait(last_submission);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device uses nothing any more.
  }
  const std::lock_guard lock(context_.mutex);
  release();
}

void Recording::release() {
  for (VkCommandBuffer commands : recorded_) context_.queue.release(commands);
}

void Recording::record(Batch& batch) {
  batch.commands = recorded_.emplace_back(context_.queue.begin_reusable());
  for (const Dispatch& dispatch : batch.dispatches) {
    const bool is_first = &dispatch == batch.dispatches.data();
    if (is_first || (dispatch.first_group == 0 && launch_of(*dispatch.step).needs_barrier))
      record_barrier(batch.commands);
    record(batch.commands, dispatch);
  }
  check(vkEndCommandBuffer(batch.commands), "vkEndCommandBuffer");
}

void Recording::record(VkCommandBuffer commands, const Dispatch& dispatch) const {
  const DispatchStep& launch = launch_of(*dispatch.step);
  const PushConstants constants{table_->address() + dispatch.first_address * sizeof(VkDeviceAddress),
                                dispatch.first_group, launch.parameters};
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.at(launch.code).get());
  vkCmdPushConstants(commands, context_.pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants,
                     &constants);
  vkCmdDispatch(commands, std::min(launch.most_at_once, launch.workgroups - dispatch.first_group), 1, 1);
}

std::vector<int64_t> Recording::run_timed(const Batch& batch) const {
  const PhysicalDevice& physical = context_.physical;
  if (physical.timestamp_bits == 0)
    fail(ErrorKind::Unsupported, "{} has no timestamps to profile with", physical.adapter.name);
  const auto count = static_cast<uint32_t>(batch.dispatches.size() + 1);
  const VkQueryPoolCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = count};
  VkQueryPool pool = VK_NULL_HANDLE;
  check(vkCreateQueryPool(context_.device, &info, nullptr, &pool), "vkCreateQueryPool");
  const std::shared_ptr<VkQueryPool_T> pool_owner(
      pool, [&](VkQueryPool old) { vkDestroyQueryPool(context_.device, old, nullptr); });
  VkCommandBuffer commands = context_.queue.begin_reusable();
  const std::shared_ptr<VkCommandBuffer_T> commands_owner(commands,
                                                          [&](VkCommandBuffer old) { context_.queue.release(old); });

  vkCmdResetQueryPool(commands, pool, 0, count);
  for (uint32_t i = 0; i < count; ++i) {
    record_barrier(commands);
    vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, pool, i);
    if (i + 1 < count) record(commands, batch.dispatches[i]);
  }
  check(vkEndCommandBuffer(commands), "vkEndCommandBuffer");
  context_.queue.wait(context_.queue.submit({&commands, 1}));
  std::vector<uint64_t> ticks(count);
  check(vkGetQueryPoolResults(context_.device, pool, 0, count, count * sizeof ticks[0], ticks.data(), sizeof ticks[0],
                              VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "vkGetQueryPoolResults");
  std::vector<int64_t> times;
  for (const uint64_t tick : ticks) {
    const uint64_t elapsed = (tick - ticks[0]) & (UINT64_MAX >> (64 - physical.timestamp_bits));
    times.push_back(static_cast<int64_t>(static_cast<double>(elapsed) * physical.properties.limits.timestampPeriod));
  }
  return times;
}

}  // namespace canter::vulkan
