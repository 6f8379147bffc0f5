// Runs a program's loops, branches and routines, in the same way on every device. It is a template so that a small
// program on the CPU pays for no indirect call.
#pragma once

#include <algorithm>
#include <atomic>

#include "runtime/device/profile.h"
#include "runtime/device/routine.h"
#include "support/error.h"

namespace canter::runtime {

// A `Launch` is what the device makes of kernels, copies and dispatches. Every address in the program has a place in
// one table, which the device fills for each run.
template <typename Launch>
class ControlFlow {
 public:
  // Adds a step to the launches that run just before it, with no control flow between. Its addresses are in the table
  // from `first_address` on.
  using AddLaunch = std::function<void(std::vector<Launch>& launches, const Step& step, uint32_t first_address)>;

  // The steps must outlive it.
  ControlFlow(const Steps& steps, const RoutineResolver& resolver, const AddLaunch& add_launch) {
    root_ = prepare(steps, resolver, add_launch);
  }

  const std::vector<Address>& addresses() const { return addresses_; }
  bool has_loops() const { return has_loops_; }

  // A `Run` is the device's state for one call. With addresses given by their places in the table, it has:
  //   void launch(const Launch&);
  //   uint32_t read_scalar(uint32_t address, int bytes);  // As the launches so far leave it.
  //   void call_host(const Routine&, const RoutineStep&, uint32_t first_address);
  template <typename Run>
  void execute(Run& run, const std::atomic<uint8_t>& stop, StepObserver* observer) const {
    const Walk<Run> walk{run, stop, observer};
    walk.execute(root_);
    walk.check_interrupt();
  }

 private:
  struct Instruction;
  using Block = std::vector<Instruction>;

  struct Instruction {
    enum class Kind : uint8_t { Launches, Routine, While, Repeat, Case };

    Kind kind = Kind::Launches;
    uint32_t first_address = 0;
    const Step* step = nullptr;  // Null for launches.
    std::vector<Launch> launches;
    Routine routine;
    std::vector<Block> bodies;
  };
  using Kind = Instruction::Kind;

  template <typename Run>
  struct Walk {
    void execute(const Block& block) const {
      for (const Instruction& instruction : block) {
        switch (instruction.kind) {
          case Kind::Launches:
            for (const Launch& launch : instruction.launches) {
              check_interrupt();
              run.launch(launch);
            }
            break;
          case Kind::Routine: call_routine(instruction); break;
          case Kind::While: loop_while(instruction); break;
          case Kind::Repeat: repeat(instruction); break;
          case Kind::Case: branch(instruction); break;
        }
      }
    }

    void call_routine(const Instruction& instruction) const {
      check_interrupt();  // A native loop that was stopped leaves values that nobody should see.
      const int64_t start = observer != nullptr ? monotonic_ns() : 0;
      run.call_host(instruction.routine, std::get<RoutineStep>(instruction.step->action), instruction.first_address);
      if (observer != nullptr) observer->on_step(*instruction.step, start, monotonic_ns());
    }

    void loop_while(const Instruction& instruction) const {
      while (true) {
        execute(instruction.bodies[0]);
        if (run.read_scalar(instruction.first_address, 1) == 0) return;
        execute(instruction.bodies[1]);
        check_interrupt();
      }
    }

    void repeat(const Instruction& instruction) const {
      const int64_t trips = std::get<RepeatStep>(instruction.step->action).trips;
      for (int64_t trip = 0; trip < trips; ++trip) {
        execute(instruction.bodies[0]);
        check_interrupt();
      }
    }

    void branch(const Instruction& instruction) const {
      const int bytes = std::get<CaseStep>(instruction.step->action).index_bytes;
      const size_t index = run.read_scalar(instruction.first_address, bytes);
      execute(instruction.bodies[std::min(index, instruction.bodies.size() - 1)]);
    }

    void check_interrupt() const {
      if (stop.load(std::memory_order_relaxed) != 0) fail(ErrorKind::Cancelled, "the program was interrupted");
    }

    Run& run;
    const std::atomic<uint8_t>& stop;
    StepObserver* observer;
  };

  Block prepare(const Steps& steps, const RoutineResolver& resolver, const AddLaunch& add_launch) {
    const auto prepare_body = [&](const Steps& body) { return prepare(body, resolver, add_launch); };
    Block block;
    for (const Step& step : steps) {
      const auto first_address = static_cast<uint32_t>(addresses_.size());
      std::ranges::copy(addresses_of(step), std::back_inserter(addresses_));
      const auto add = [&](Kind kind) -> Instruction& {
        return block.emplace_back(Instruction{kind, first_address, &step});
      };

      if (std::holds_alternative<RoutineStep>(step.action)) {
        add(Kind::Routine).routine = resolve_routine(step, resolver);
      } else if (const auto* loop = std::get_if<WhileStep>(&step.action)) {
        Instruction& instruction = add(Kind::While);
        instruction.bodies.push_back(prepare_body(loop->test));
        instruction.bodies.push_back(prepare_body(loop->body));
        has_loops_ = true;
      } else if (const auto* counted = std::get_if<RepeatStep>(&step.action)) {
        add(Kind::Repeat).bodies.push_back(prepare_body(counted->body));
        has_loops_ = true;
      } else if (const auto* choice = std::get_if<CaseStep>(&step.action)) {
        Instruction& instruction = add(Kind::Case);
        for (const Steps& branch : choice->branches) instruction.bodies.push_back(prepare_body(branch));
      } else {
        if (block.empty() || block.back().kind != Kind::Launches) block.push_back(Instruction{Kind::Launches});
        add_launch(block.back().launches, step, first_address);
      }
    }
    return block;
  }

  std::vector<Address> addresses_;
  bool has_loops_ = false;
  Block root_;
};

}  // namespace canter::runtime
