// The procedures that one program needs. Equal ones are compiled once, on all threads, and kept for later programs.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "compiler/emit/llvm/codegen.h"
#include "support/dump.h"

namespace canter::cpu {

// A procedure's code, and what a step needs to know to call it.
struct CompiledProcedure {
  std::shared_ptr<const MachineCode> code;
  std::vector<Microkernel> microkernels;
  bool polls = false;
  std::vector<std::string> imports;
  int64_t tasks = 1;
  int64_t grain = 1;
  int64_t scratch_bytes = 0;
};

class CodeBatch {
 public:
  CodeBatch(const Target& target, Dump& dump);

  // Asks for the procedure that `build` makes and `print` identifies, and returns its number.
  size_t request(kernel::Fingerprint print, Effort effort, const std::string& name, std::function<Procedure()> build);
  size_t request(const Microkernel& microkernel);
  // Compiles what is missing, and the microkernels that it calls.
  void compile();

  const CompiledProcedure& operator[](size_t number) const { return *jobs_[number].compiled; }
  size_t size() const { return jobs_.size(); }

 private:
  struct Job {
    kernel::Fingerprint key;
    Effort effort;
    std::string name;
    std::function<Procedure()> build;
    std::optional<Procedure> procedure;
    std::shared_ptr<const CompiledProcedure> compiled;
  };

  MachineCode generate(const Job& job, const Procedure& procedure, std::vector<std::string>& imports) const;
  void on_all_threads(size_t first, const std::function<void(Job&)>& work);

  const Target& target_;
  Dump& dump_;
  int64_t target_hash_;
  std::deque<Job> jobs_;
  std::map<kernel::Fingerprint, size_t> numbers_;
};

}  // namespace canter::cpu
