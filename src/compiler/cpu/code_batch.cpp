#include "compiler/cpu/code_batch.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "compiler/cpu/microkernels.h"
#include "compiler/emit/x86/generate.h"
#include "support/thread_pool.h"

namespace canter::cpu {
namespace {

using Compiled = std::shared_ptr<const CompiledProcedure>;

// The procedures that this process has used lately. When one generation is full, the one before it is dropped.
class RecentCode {
 public:
  Compiled find(kernel::Fingerprint key) {
    const std::lock_guard lock(mutex_);
    if (const auto found = young_.find(key); found != young_.end()) return found->second;
    const auto found = old_.find(key);
    return found == old_.end() ? nullptr : keep(key, found->second);
  }

  void add(kernel::Fingerprint key, Compiled compiled) {
    const std::lock_guard lock(mutex_);
    keep(key, std::move(compiled));
  }

 private:
  static constexpr size_t kGenerationBytes = size_t{2} << 20U;
  static constexpr size_t kOverheadBytes = 1024;

  Compiled keep(kernel::Fingerprint key, Compiled compiled) {
    if (bytes_ > kGenerationBytes) {
      old_ = std::exchange(young_, {});
      bytes_ = 0;
    }
    bytes_ += compiled->code->image.size() + kOverheadBytes;
    return young_[key] = std::move(compiled);
  }

  std::mutex mutex_;
  std::map<kernel::Fingerprint, Compiled> young_, old_;
  size_t bytes_ = 0;
};

RecentCode& recent_code() {
  static auto& code = *new RecentCode;  // Other threads may still compile while the process exits.
  return code;
}

}  // namespace

CodeBatch::CodeBatch(const Target& target, Dump& dump)
    : target_(target),
      dump_(dump),
      target_hash_(static_cast<int64_t>(std::hash<std::string>()(describe_cpu_code(target)))) {}

size_t CodeBatch::request(kernel::Fingerprint print, Effort effort, const std::string& name,
                          std::function<Procedure()> build) {
  const kernel::Fingerprint key = kernel::fingerprint(std::array{
      static_cast<int64_t>(print.low), static_cast<int64_t>(print.high), target_hash_, static_cast<int64_t>(effort)});
  const auto [entry, is_new] = numbers_.try_emplace(key, jobs_.size());
  if (is_new) {
    jobs_.push_back({key, effort, fmt::format("{}_{:06x}", name, print.low & 0xFFFFFFU), std::move(build), std::nullopt,
                     dump_.enabled() ? nullptr : recent_code().find(key)});
  }
  return entry->second;
}

size_t CodeBatch::request(const Microkernel& microkernel) {
  const std::array<int64_t, 10> words = {static_cast<int64_t>(microkernel.job),
                                         static_cast<int64_t>(microkernel.type),
                                         microkernel.vectors,
                                         static_cast<int64_t>(microkernel.multiply),
                                         microkernel.unsigned_operands,
                                         microkernel.words,
                                         microkernel.streams ? 1 : 0,
                                         microkernel.is_short ? 1 : 0,
                                         microkernel.overwrites ? 1 : 0,
                                         microkernel.has_offsets ? 1 : 0};
  return request(kernel::fingerprint(words), Effort::Full,
                 microkernel.job == Microkernel::Job::Transpose ? "transpose_stage" : "multiply_tiles",
                 [microkernel, this] { return build_microkernel(microkernel, target_); });
}

void CodeBatch::on_all_threads(size_t first, const std::function<void(Job&)>& work) {
  std::vector<Job*> missing;
  for (size_t i = first; i < jobs_.size(); ++i) {
    if (!jobs_[i].compiled) missing.push_back(&jobs_[i]);
  }
  // The largest go first, so that the threads finish together.
  std::ranges::sort(missing, std::greater(),
                    [](const Job* job) { return job->procedure ? job->procedure->pool->size() : 0; });
  std::atomic<size_t> next = 0;
  parallel_for(std::min<int64_t>(thread_count(), std::ssize(missing)), 0, [&](int64_t, int64_t) {
    for (size_t i = next++; i < missing.size(); i = next++) work(*missing[i]);
  });
}

MachineCode CodeBatch::generate(const Job& job, const Procedure& procedure, std::vector<std::string>& imports) const {
  std::string listing;
  if (x86::generates_for(target_)) {
    x86::Generated own = x86::generate(procedure, target_);
    imports = std::move(own.imports);
    if (own.code) return *std::move(own.code);
    listing = fmt::format("; Left to LLVM for {}.\n", own.declined);
  }
  MachineCode code = generate_with_llvm(procedure, target_, job.effort, imports, dump_.enabled() ? &listing : nullptr);
  dump_.write(job.name + ".ll", listing);
  return code;
}

void CodeBatch::compile() {
  dump_.stage("schedule", [&] {
    for (size_t first = 0, end = jobs_.size(); first < end; first = std::exchange(end, jobs_.size())) {
      on_all_threads(first, [](Job& job) { job.procedure = job.build(); });
      for (size_t i = first; i < end; ++i) {
        const Job& job = jobs_[i];
        for (const Microkernel& microkernel : job.procedure ? job.procedure->microkernels : job.compiled->microkernels)
          request(microkernel);
      }
    }
  });
  dump_.stage("generate-code", [&] {
    on_all_threads(0, [&](Job& job) {
      const Procedure procedure = *std::exchange(job.procedure, std::nullopt);
      if (dump_.enabled()) dump_.write(job.name + ".loops.txt", to_string(procedure));
      CompiledProcedure compiled{.microkernels = procedure.microkernels,
                                 .polls = procedure.polls,
                                 .tasks = procedure.tasks,
                                 .grain = procedure.grain,
                                 .scratch_bytes = procedure.scratch_bytes};
      MachineCode code = generate(job, procedure, compiled.imports);
      code.name = job.name;
      dump_.write(job.name + ".bin", {reinterpret_cast<const char*>(code.image.data()), code.image.size()});
      compiled.code = std::make_shared<const MachineCode>(std::move(code));
      job.compiled = std::make_shared<const CompiledProcedure>(std::move(compiled));
      recent_code().add(job.key, job.compiled);
    });
  });
}

}  // namespace canter::cpu
