// Random programs under random schedules, against the interpreter on plain loops.
// TILEWRIGHT_CASES=FIRST,COUNT chooses other seeds.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <set>

#include "codegen/codegen.h"
#include "ir/interpreter.h"
#include "ir/scalar.h"
#include "lower/lower.h"
#include "lower/random_program.h"
#include "schedule/step_forms.h"
#include "tilewright/build.h"

namespace tw::testing {
namespace {

/// A copy that touches memory which no one may access, at its end or else at its start.
Array beside_guard_page(const Array& array, bool at_end) {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t usable = (array.bytes() + page - 1) / page * page;
  const std::size_t all = usable + 2 * page;
  auto* start =
      static_cast<std::byte*>(mmap(nullptr, all, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + page, usable, PROT_READ | PROT_WRITE);
  std::byte* data = start + page + (at_end ? usable - array.bytes() : 0);
  std::copy_n(array.data(), array.bytes(), data);
  return {array.dtype(), array.shape(), data,
          std::shared_ptr<void>(start, [all](void* memory) { munmap(memory, all); })};
}

/// The host, and those with narrower vectors that it can run.
std::vector<std::string> runnable_targets() {
  const Target host = resolve_target("host");
  std::vector<std::string> targets{"host"};
  if (host.has("avx512f")) targets.emplace_back("llvm -mcpu=x86-64-v3");
  if (host.has("avx")) targets.emplace_back("llvm -mcpu=x86-64");
  return targets;
}

void expect_equal(const std::vector<Array>& found, const std::vector<Array>& expected,
                  const char* who) {
  for (std::size_t output = 0; output < expected.size(); ++output) {
    const Array& want = expected[output];
    for (std::int64_t i = 0; i < want.size(); ++i) {
      const Scalar a = read_scalar(want.dtype(), found[output].data(), i);
      const Scalar b = read_scalar(want.dtype(), want.data(), i);
      if (a.integer == b.integer && a.real == b.real) continue;
      throw std::runtime_error(fmt::format("{} gave {} in place of {} at {} of output {}", who,
                                           a.real + static_cast<double>(a.integer),
                                           b.real + static_cast<double>(b.integer), i, output));
    }
  }
}

/// Unlike a guard page, the interpreter also sees an access outside a stage's own memory.
std::vector<Array> interpret(const Function& function, const RandomProgram& program) {
  Interpreter interpreter;
  interpreter.bind(threads(), Scalar{.integer = 3});
  for (const auto& [symbol, size] : program.sizes) interpreter.bind(symbol, size->value);
  for (std::size_t i = 0; i < program.inputs.size(); ++i)
    interpreter.bind(program.inputs[i], program.values[i]);
  std::vector<Array> outputs;
  for (const Tensor& output : program.outputs) outputs.push_back(interpreter.allocate(output));
  interpreter.run(function.body);
  return outputs;
}

std::vector<Array> run(const Model& model, const RandomProgram& program,
                       const std::vector<Array>& like, bool at_end) {
  Feeds feeds;
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    feeds[program.inputs[i].name()] = beside_guard_page(program.values[i], at_end);
  }
  std::vector<Array> out;
  for (const Array& array : like) {
    out.push_back(beside_guard_page(array, at_end));
    std::memset(out.back().data(), 0x55, array.bytes());
  }
  return model.run(feeds, out);
}

Schedule random_schedule(Dice& dice, const RandomProgram& program, const std::string& target) {
  const bool is_default = dice.percent(12);
  Schedule s = is_default ? auto_schedule(program.inputs, program.outputs, target)
                          : Schedule(program.inputs, program.outputs);
  for (auto tries = is_default ? dice.between(0, 2) : dice.between(2, 22); tries > 0; --tries) {
    const ScheduleState* before = &state_of(s);
    try {
      take_random_step(dice, s);
    } catch (const ScheduleError& error) {
      EXPECT_EQ(&state_of(s), before);
      EXPECT_THAT(error.what(), ::testing::HasSubstr("[...] = ..."));
    }
  }
  return s;
}

/// Gives whether the program is one whose results were compared.
bool check(const RandomProgram& program, const Schedule& s, const std::string& target) {
  std::vector<Array> expected;
  try {
    expected = te::evaluate(program.outputs, program.inputs, program.values, program.sizes);
  } catch (const Error& error) {
    // The schedule may never need the element that is out of bounds, but it must not touch it.
    EXPECT_THAT(error.what(), ::testing::HasSubstr("is outside axis"));
    try {
      const Model model = build(s, target, 2);
      for (const bool at_end : {false, true}) run(model, program, {}, at_end);
    } catch (const Error& refusal) {
      EXPECT_THAT(refusal.what(), ::testing::HasSubstr("out of bounds"));
    }
    return false;
  }
  Schedule replayed(program.inputs, program.outputs);
  replayed.replay(s.trace());
  EXPECT_EQ(structural_key(state_of(replayed)), structural_key(state_of(s)));
  expect_equal(interpret(build_loops(state_of(s)), program), expected, "the interpreter");
  const Model model = build(s, target, 2);
  for (const bool at_end : {false, true}) {
    expect_equal(run(model, program, expected, at_end), expected, "the compiled code");
  }
  return true;
}

/// Prints the seed if the code touches a guard page.
class CrashNote {
 public:
  CrashNote() { std::signal(SIGSEGV, report); }
  CrashNote(const CrashNote&) = delete;
  CrashNote& operator=(const CrashNote&) = delete;
  ~CrashNote() { std::signal(SIGSEGV, SIG_DFL); }

  static inline std::string text;

 private:
  static void report(int) { _exit(write(STDERR_FILENO, text.data(), text.size()) < 0 ? 2 : 1); }
};

TEST(RandomSchedules, EachStepIsRefusedOrKeepsTheResult) {
  const char* chosen = std::getenv("TILEWRIGHT_CASES");
  const std::string range = chosen != nullptr ? chosen : "0,300";
  const std::int64_t first = std::stol(range);
  const std::int64_t count = std::stol(range.substr(range.find(',') + 1));
  const std::vector<std::string> targets = runnable_targets();
  const CrashNote note;
  std::int64_t compared = 0;
  std::size_t steps = 0;
  std::set<StepKind> kinds;
  for (std::int64_t seed = first; seed < first + count; ++seed) {
    const std::string& target = targets[seed % targets.size()];
    CrashNote::text = fmt::format("seed {} crashed on {}\n", seed, target);
    SCOPED_TRACE(fmt::format("seed {} on {}", seed, target));
    Dice dice(seed);
    const RandomProgram program = random_program(dice);
    const Schedule s = random_schedule(dice, program, target);
    steps += state_of(s).trace.size();
    for (const Step& step : state_of(s).trace) kinds.insert(step.kind);
    if (count == 1) {
      for (const auto& [symbol, size] : program.sizes)
        fmt::print("{} = {}\n", symbol->name, to_string(size));
      fmt::print("{}\n{}\n{}\n", to_string(Schedule(program.inputs, program.outputs)), s.trace(),
                 to_string(s));
      std::fflush(stdout);
    }
    try {
      compared += check(program, s, target) ? 1 : 0;
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
  fmt::print("{} cases, {} compared, {} steps\n", count, compared, steps);
  EXPECT_GE(compared, count * 9 / 10);
  for (const StepForm& form : step_forms)
    EXPECT_TRUE(kinds.contains(form.kind) || count < 300) << "no case has a " << form.name;
}

}  // namespace
}  // namespace tw::testing
