// The loop IR as text, for the dump.
#include <fmt/core.h>

#include <array>

#include "compiler/loops/function.h"

namespace canter::loops {
namespace {

using Form = Statement::Form;

constexpr std::array kBarrierNames = {"barrier", "barrier, for the arguments too", "barrier, for the subgroup"};
constexpr std::array kMatrixOpNames = {"clear", "load rows", "load columns", "store rows", "multiply-add", "scale"};

std::string describe(const Buffer& buffer) {
  const int64_t bytes = buffer.size * bytes_of(buffer.type);
  switch (buffer.space) {
    case MemorySpace::Argument: return fmt::format("argument {} at byte {}", buffer.index, buffer.offset);
    case MemorySpace::Scratch: return fmt::format("scratch at byte {}", buffer.offset);
    case MemorySpace::Stack: return fmt::format("stack slot {} at byte {}", buffer.index, buffer.offset);
    case MemorySpace::Workgroup: return fmt::format("{} bytes of the workgroup's", bytes);
    case MemorySpace::Matrix: return fmt::format("a matrix of {} by {}", buffer.rows, buffer.size / buffer.rows);
    case MemorySpace::Private: break;
  }
  return fmt::format("{} bytes of the invocation's", bytes);
}

const char* describe(LoopKind kind) {
  switch (kind) {
    case LoopKind::Tasks: return "task ";
    case LoopKind::Workgroups: return "workgroup ";
    case LoopKind::Invocations: return "invocation ";
    case LoopKind::Serial: break;
  }
  return "";
}

class Printer {
 public:
  explicit Printer(std::string& text) : text_(text) {}

  void print(const Block& block, const std::string& indent) {
    for (const Statement& statement : block) {
      const std::string line = heading(statement, indent);
      if (!line.empty()) text_ += indent + line + "\n";
      text_ += to_string(statement.stores, expressions_, indent);
      for (const Block& body : statement.bodies) {
        if (&body != statement.bodies.data()) text_ += indent + (statement.form == Form::While ? "do\n" : "or\n");
        print(body, indent + "  ");
      }
    }
  }

 private:
  // Prints the expressions that the statement's first line needs, and returns that line.
  std::string heading(const Statement& statement, const std::string& indent) {
    const auto name = [&](Expr expr) { return expr ? expressions_.print(expr, text_, indent) : ""; };
    const std::string var = name(statement.var);
    const std::string value = name(statement.value);
    const std::string end = name(statement.end);
    std::string pointers;
    for (const Pointer& pointer : statement.pointers)
      pointers += fmt::format(" &buffer{}[{}]", pointer.buffer, name(pointer.index));
    switch (statement.form) {
      case Form::For: return fmt::format("for {}{} from {} to {}", describe(statement.loop), var, value, end);
      case Form::Let: return fmt::format("let {} = {}", var, value);
      case Form::Group: return "group";
      case Form::Scope: return "scope";
      case Form::If: return fmt::format("if {}", value);
      case Form::While: return fmt::format("while {}, after", value);
      case Form::Case: return fmt::format("case {}", value);
      case Form::Call: return fmt::format("call microkernel{} for {} tasks on{}", statement.callee, end, pointers);
      case Form::Copy: return fmt::format("copy {} bytes{}", end, pointers);
      case Form::WriteShuffled: return fmt::format("from the invocation that differs by {}:", end);
      case Form::WriteAtomic: return "atomically:";
      case Form::Barrier: return kBarrierNames[static_cast<size_t>(statement.barrier)];
      case Form::Matrix:
        return fmt::format("matrix {}{} {}", kMatrixOpNames[static_cast<size_t>(statement.matrix)], pointers, end);
      case Form::Write: break;
    }
    return "";
  }

  std::string& text_;
  kernel::ExprPrinter expressions_;
};

}  // namespace

std::string to_string(const Function& function) {
  std::string text;
  for (const Config& config : function.configs) text += fmt::format("schedule {}\n", to_string(config));
  for (size_t i = function.argument_count; i < function.buffers.size(); ++i)
    text += fmt::format("buffer{}: {}\n", i, describe(function.buffers[i]));
  Printer(text).print(function.body, "");
  return text;
}

}  // namespace canter::loops
