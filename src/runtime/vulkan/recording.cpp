#include "runtime/vulkan/recording.h"

#include <algorithm>

#include "support/error.h"
#include "support/thread_pool.h"

namespace canter::vulkan {
namespace {

constexpr double kDispatchOperations = 2e6;       // What a dispatch costs however little it does.
constexpr int64_t kMostKeptDispatches = 200'000;  // Some tens of megabytes of commands.

const DispatchStep& launch_of(const Step& step) { return std::get<DispatchStep>(step.action); }

// The operations of one dispatch of the step. Where a file does not say, they are at most what `most_at_once` was
// chosen to keep within.
double operations_at_once(const DispatchStep& launch) {
  const auto groups = static_cast<double>(std::min(launch.workgroups, launch.most_at_once));
  if (launch.operations > 0)
    return static_cast<double>(launch.operations) * groups / static_cast<double>(launch.workgroups);
  return kMostOperationsAtOnce * groups / static_cast<double>(launch.most_at_once);
}

int64_t dispatch_count(const Sequence& sequence) {
  int64_t count = 0;
  for (const Batch* batch : sequence) count += std::ssize(batch->dispatches);
  return count;
}

// Cuts the step into dispatches, and starts a new batch whenever one has come to enough work.
void add_dispatches(std::vector<Batch>& batches, const Step& step, uint32_t first_address) {
  const DispatchStep& launch = launch_of(step);
  const double operations = operations_at_once(launch) + kDispatchOperations;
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
}

Recording::~Recording() {
  if (context_.is_forked()) return;
  try {
    context_.queue.wait(last_submission_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device uses nothing any more.
  }
  const std::lock_guard lock(context_.mutex);
  for (const auto& [sequence, copies] : copies_) {
    for (const Copy& copy : copies) context_.queue.release(copy.commands);
  }
}

uint64_t Recording::submit(const Sequence& sequence) {
  if (kept_dispatches_ > kMostKeptDispatches) release_idle_copies();
  std::deque<Copy>& copies = copies_[sequence];
  if (copies.empty() || !context_.queue.has_ended(copies.front().submission)) {
    copies.push_front({record(sequence)});
    kept_dispatches_ += dispatch_count(sequence);
  }
  last_submission_ = context_.queue.submit(copies.front().commands);
  copies.push_back({copies.front().commands, last_submission_});
  copies.pop_front();
  return last_submission_;
}

void Recording::release_idle_copies() {
  for (auto& [sequence, copies] : copies_) {
    for (; !copies.empty() && context_.queue.has_ended(copies.front().submission); copies.pop_front()) {
      context_.queue.release(copies.front().commands);
      kept_dispatches_ -= dispatch_count(sequence);
    }
  }
  std::erase_if(copies_, [](const auto& entry) { return entry.second.empty(); });
}

VkCommandBuffer Recording::record(const Sequence& sequence) const {
  VkCommandBuffer commands = context_.queue.begin_reusable();
  for (const Batch* batch : sequence) {
    for (const Dispatch& dispatch : batch->dispatches) {
      const bool is_first = &dispatch == batch->dispatches.data();
      if (is_first || (dispatch.first_group == 0 && launch_of(*dispatch.step).needs_barrier)) record_barrier(commands);
      record(commands, dispatch);
    }
  }
  if (table_->block->is_cached()) record_host_barrier(commands);
  const VkResult result = vkEndCommandBuffer(commands);
  if (result != VK_SUCCESS) context_.queue.release(commands);
  check(result, "vkEndCommandBuffer");
  return commands;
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
  record_host_barrier(commands);
  check(vkEndCommandBuffer(commands), "vkEndCommandBuffer");
  context_.queue.wait(context_.queue.submit(commands));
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
