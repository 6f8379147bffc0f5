// The part of turning a plan into a program that is the same for every target.
#pragma once

#include <unordered_map>

#include "abi/program.h"
#include "compiler/plan/plan.h"

namespace canter {

class Binder {
 public:
  // Makes a program's steps from a body of the plan's.
  using Translate = std::function<Steps(const std::vector<plan::Step>& body)>;

  Binder(const plan::Plan& plan, Program& program) : plan_(plan), program_(program) {}

  // Adds a constant to the program when it is first asked for.
  Address address_of(const plan::Slot& slot);
  std::vector<Address> addresses_of(const plan::Step& source);

  // A step with the source's name and place, whose action is for the caller to set.
  static Step describe(const plan::Step& source);
  // The whole step for a Copy, a Routine, a While or a Case.
  Step bind(const plan::Step& source, const Translate& translate);
  RoutineStep routine_of(const plan::Step& source);

 private:
  const plan::Plan& plan_;
  Program& program_;
  std::unordered_map<int, uint32_t> constants_;  // By storage.
};

}  // namespace canter
