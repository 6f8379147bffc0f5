// A whole While as one procedure, with its small arrays in registers.
#pragma once

#include "compiler/loops/procedure.h"
#include "compiler/plan/plan.h"
#include "compiler/target/target.h"

namespace canter::cpu {

// Whether the loop's steps are so small that going from one to the next would be a good part of its time.
bool is_small_loop(const plan::Step& loop);

class NativeLoop {
 public:
  NativeLoop(const plan::Plan& plan, const plan::Step& loop);

  // The storage that the procedure takes as its arguments.
  const std::vector<int>& arguments() const { return arguments_; }
  kernel::Fingerprint fingerprint() const { return kernel::fingerprint(words_); }
  Procedure build(const Target& target) const;

 private:
  struct Home {
    int number = 0;  // In order of first use.
    int argument = -1;
    int stack_slot = -1;
    bool written = false;
    bool carried = false;
  };

  void survey(const plan::Step& step);
  Statement translate(const plan::Step& step, const Target& target, Procedure& procedure) const;
  int buffer_for(const plan::Slot& slot, Procedure& procedure) const;

  const plan::Plan& plan_;
  const plan::Step& loop_;
  std::unordered_map<int, Home> homes_;
  std::vector<int> storages_;  // In order of first use.
  std::vector<int> arguments_;
  std::vector<int64_t> words_;  // All that the code depends on.
};

}  // namespace canter::cpu
