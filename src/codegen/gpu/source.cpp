// One emitter writes both dialects, which differ in little more than the words of `Dialect`.
#include "codegen/gpu/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "codegen/gpu/instructions.h"
#include "codegen/gpu/nvrtc.h"
#include "codegen/gpu/operations.h"
#include "ir/index_check.h"
#include "runtime/device/cuda_limits.h"
#include "support/check.h"

namespace tw::gpu {
namespace {

/// A longer expression gets a name, which keeps lines readable and their nesting shallow.
constexpr std::size_t max_inline_letters = 72;

constexpr std::string_view lane_names = "xyzw";

struct Dialect {
  std::string_view prelude, doubles;
  std::string_view header;  ///< Takes the number of threads.
  std::string_view global, shared, shared_pointer, restrict;
  std::string_view barrier, global_barrier, compare_exchange, thread;
  std::array<std::string_view, 3> blocks;
};

constexpr Dialect opencl{.prelude = R"(typedef char schar;
float subtract_float(float x, float y) {
#pragma OPENCL FP_CONTRACT OFF
  return x - y;
}
)",
                         .doubles = R"(#pragma OPENCL EXTENSION cl_khr_fp64 : enable
double subtract_double(double x, double y) {
#pragma OPENCL FP_CONTRACT OFF
  return x - y;
}
)",
                         .header = "__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void",
                         .global = "__global ",
                         .shared = "__local __attribute__((aligned(16))) ",
                         .shared_pointer = "__local ",
                         .restrict = "restrict",
                         .barrier = "barrier(CLK_LOCAL_MEM_FENCE);",
                         .global_barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
                         .compare_exchange = "atomic_cmpxchg",
                         .thread = "get_local_id(0)",
                         .blocks = {"get_group_id(0)", "get_group_id(1)", "get_group_id(2)"}};

// Unless it is told that one block a multiprocessor will do, the assembler may spill to fit more.
constexpr Dialect cuda{.prelude = R"(typedef signed char schar;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define as_ulong (ulong)__double_as_longlong
#define subtract_float __fsub_rn
#define subtract_double __dsub_rn
)",
                       .header = R"(extern "C" __global__ void __launch_bounds__({}, 1))",
                       .shared = "__shared__ __align__(16) ",
                       .restrict = "__restrict__",
                       .barrier = "__syncthreads();",
                       .global_barrier = "__syncthreads();",
                       .compare_exchange = "atomicCAS",
                       .thread = "threadIdx.x",
                       .blocks = {"blockIdx.x", "blockIdx.y", "blockIdx.z"}};

class Writer {
 public:
  Writer(const Launch& launch, DeviceKind kind)
      : launch_(launch), kind_(kind), words_(kind == DeviceKind::Cuda ? cuda : opencl) {}

  DeviceFunction write() {
    const Function& function = launch_.function;
    std::vector<std::string> parameters = declare_tensors();
    std::vector<std::string> scalars;
    for (const Expr& scalar : function.scalars) {
      ensure(scalar.dtype() == DType::Int64, "a kernel's scalar is not a size");
      scalars.push_back("long " + (variables_[scalar->id] = {new_name(scalar->name)}).text);
    }
    declare_place();
    statement(function.body);
    if (!faults_.empty()) {
      parameters.push_back(fmt::format("{}int* fault{}", words_.global,
                                       kind_ == DeviceKind::OpenCl ? ", long unused" : ""));
    }
    parameters.insert(parameters.end(), scalars.begin(), scalars.end());
    return {fmt::format("{}\n{}(\n    {}) {{\n{}}}\n",
                        fmt::format(fmt::runtime(words_.header), launch_.threads), function.name,
                        fmt::join(parameters, ",\n    "), text_),
            {function.name, launch_.threads, launch_.shared_bytes(), std::ssize(function.tensors),
             std::ssize(function.scalars), faults_},
            uses_doubles_};
  }

 private:
  struct Array {
    std::string name;
    std::optional<std::string_view> space;  ///< For its pointers, unless it is private.
  };

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Arguments>(arguments)...) + "\n";
  }

  /// Users' names may hold anything. A number in the end keeps clear of keywords and macros.
  std::string new_name(const std::string& wanted) {
    std::string name;
    for (const unsigned char letter : wanted.substr(0, 32)) {
      const bool fits = letter < 128 &&
                        (std::isalpha(letter) != 0 || (!name.empty() && std::isdigit(letter) != 0));
      if (fits) name += static_cast<char>(std::tolower(letter));
      if (!fits && !name.empty() && name.back() != '_') name += '_';
    }
    if (name.empty()) name = "t";
    if (name.back() == '_') name.pop_back();
    return fmt::format("{}_{}", name, name_counts_[name]++);
  }

  const std::string& declare(const Tensor& tensor, std::optional<std::string_view> space) {
    uses_doubles_ = uses_doubles_ || tensor.dtype() == DType::Float64;
    return (arrays_[tensor->id] = {new_name(tensor.name()), space}).name;
  }

  void declare_shared() {
    const bool is_dynamic =
        kind_ == DeviceKind::Cuda && runtime::has_dynamic_shared_memory(launch_.shared_bytes());
    if (is_dynamic) line("extern __shared__ __align__(128) uchar dynamic_shared[];");
    Launch before;  // Has the arrays that are declared so far.
    for (const Tensor& tensor : launch_.shared) {
      const std::string type = c_element_type(tensor.dtype());
      const std::string& name = declare(tensor, words_.shared_pointer);
      if (is_dynamic) {
        line("{0}* const {1} = ({0}*)(dynamic_shared + {2});", type, name, before.shared_bytes());
      } else {
        line("{}{} {}[{}];", words_.shared, type, name, to_string(tensor.shape()[0]));
      }
      before.shared.push_back(tensor);
    }
  }

  std::vector<std::string> declare_tensors() {
    std::set<std::uint64_t> written;
    visit(launch_.function.body, [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::Store) written.insert(stmt->tensor->id);
    });
    declare_shared();
    std::vector<std::string> parameters;
    for (const Tensor& tensor : launch_.function.tensors) {
      const std::string& name = declare(tensor, words_.global);
      // A compiler may carry a restricted element across a barrier, and miss another thread's
      // store.
      const bool writes = written.contains(tensor->id);
      const bool exchanges = writes && has_global_barrier();
      parameters.push_back(fmt::format("{}{}{}* {} {}", words_.global, writes ? "" : "const ",
                                       c_element_type(tensor.dtype()),
                                       exchanges ? "" : words_.restrict, name));
      if (kind_ != DeviceKind::OpenCl) continue;
      parameters.back() += fmt::format(", ulong {}_start", name);
      line("{0} += {0}_start / {1};", name, size_of(tensor.dtype()));
    }
    return parameters;
  }

  bool has_global_barrier() const {
    bool found = false;
    visit(launch_.function.body,
          [&](const Stmt& stmt) { found = found || (is_barrier(stmt) && is_global(stmt)); });
    return found;
  }

  static bool is_global(const Stmt& barrier) { return barrier->value->name.starts_with("global"); }

  void declare_place() {
    const std::vector<Expr> used = free_names(launch_.function.body).variables;
    const auto introduce = [&](const Expr& variable, std::string_view source) {
      if (!is_among(variable, used)) return;
      variables_[variable->id] = {variable->name, Code::Binding::Name, true};
      line("const int {} = {};", variable->name, source);
    };
    for (int axis = 0; axis < 3; ++axis) introduce(launch_.block[axis], words_.blocks[axis]);
    introduce(launch_.thread, words_.thread);
  }

  void statement(const Stmt& stmt) {
    switch (stmt->kind) {
      case StmtKind::Block:
        for (const Stmt& child : stmt->body) statement(child);
        return;
      case StmtKind::For:
        return stmt->loop == LoopKind::Vectorized ? move_vector(stmt) : loop(stmt);
      case StmtKind::While:
        line("while (true) {{");
        indented([&] { line("if (!{}) break;", root(stmt->value).within(Code::Binding::Prefix)); });
        return loop_body(stmt);
      case StmtKind::If:
        line("if ({}) {{", root(stmt->value).text);
        child(stmt, 0);
        if (!is_empty(stmt->body[1])) line("}} else {{");
        child(stmt, 1);
        return line("}}");
      case StmtKind::Let:
        variables_[stmt->variable->id] = named(root(stmt->value), stmt->value.dtype());
        return statement(stmt->body[0]);
      case StmtKind::Allocate:
        line("{} {}[{}];", c_element_type(stmt->tensor.dtype()), declare(stmt->tensor, {}),
             to_string(max(stmt->tensor.shape()[0], 1)));
        return statement(stmt->body[0]);
      case StmtKind::Store: {
        begin_statement({stmt->indices[0], stmt->value});
        const Code stored = value(stmt->value);
        return line("{} = {};", element(stmt->tensor, stmt->indices[0]), stored.text);
      }
      default:
        if (is_barrier(stmt)) {
          return line("{}", is_global(stmt) ? words_.global_barrier : words_.barrier);
        }
        ensure(stmt->kind == StmtKind::Evaluate, "a statement for a CPU reached a GPU");
        begin_statement({stmt->value});
        if (stmt->value->kind == Kind::Call) return line("{};", instruction(stmt->value).text);
        value(stmt->value);
    }
  }

  void indented(const std::function<void()>& write) {
    ++depth_;
    write();
    --depth_;
  }

  /// An optimizer may mix the way into a branch, or out of it or a loop, with a test of the thread.
  /// If the body holds a barrier, PoCL then gives wrong results. Barriers keep the two apart.
  void child(const Stmt& stmt, std::size_t index) {
    bool has_barrier = false;
    visit(stmt->body[index], [&](const Stmt& s) { has_barrier = has_barrier || is_barrier(s); });
    const bool is_fenced = kind_ == DeviceKind::OpenCl && has_barrier;
    const Facts outside = std::exchange(facts_, facts_inside(stmt, index, facts_));
    indented([&] {
      if (is_fenced && stmt->kind == StmtKind::If) line("{}", words_.barrier);
      statement(stmt->body[index]);
      if (is_fenced) line("{}", words_.barrier);
    });
    facts_ = outside;
  }

  bool reads_shared_vectors(const Stmt& loop) const {
    bool found = false;
    visit(loop, [&](const Stmt& stmt) {
      found = found || (stmt->kind == StmtKind::Evaluate && stmt->value->name.starts_with("load"));
      if (stmt->kind != StmtKind::For || stmt->loop != LoopKind::Vectorized) return;
      const Expr& moved = stmt->body[0]->value;
      found = found || (moved->kind == Kind::Load && is_among(moved->tensor, launch_.shared));
    });
    return found;
  }

  void loop(const Stmt& stmt) {
    const Code extent = named(root(stmt->value), DType::Int64);
    const bool narrow = is_narrow(stmt->variable, facts_inside(stmt, 0, facts_));
    const std::string name = new_name(stmt->variable->name);
    variables_[stmt->variable->id] = {name, Code::Binding::Name, narrow};
    // Unrolled further, all of a tile's loads may be moved before its sums, and then they spill.
    if (kind_ == DeviceKind::Cuda && reads_shared_vectors(stmt)) line("#pragma unroll 1");
    line("for ({0} {1} = 0; {1} < {2}; ++{1}) {{", c_type(DType::Int64, narrow), name, extent.text);
    loop_body(stmt);
  }

  void loop_body(const Stmt& loop) {
    child(loop, 0);
    line("}}");
  }

  /// See `vectorize_accesses`.
  void move_vector(const Stmt& stmt) {
    const Stmt& copy = stmt->body[0];
    const std::int64_t lanes = *as_integer(stmt->value);
    const bool loads = !arrays_.at(copy->tensor->id).space;
    const Tensor& memory = loads ? copy->value->tensor : copy->tensor;
    const std::string& own = arrays_.at((loads ? copy->tensor : copy->value->tensor)->id).name;
    const Expr first =
        substitute(loads ? copy->value->args[0] : copy->indices[0], {{stmt->variable, 0}});
    begin_statement({first});
    // A vector has four parts at most, so more elements go in words.
    const int bits = 8 * size_of(memory.dtype());
    const std::int64_t packed = lanes > std::ssize(lane_names) ? 32 / bits : 1;
    const std::string type =
        c_element_type(packed > 1 ? DType::UInt32 : memory.dtype(), lanes / packed);
    const std::string place = fmt::format("*({}{}{}*)&{}", *arrays_.at(memory->id).space,
                                          loads ? "const " : "", type, element(memory, first));
    std::string moves;
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      std::string_view move = loads ? " {0}[{1}] = v.{2};" : " v.{2} = {0}[{1}];";
      if (packed > 1) {
        move = loads ? " {0}[{1}] = v.{2} >> {3};" : " v.{2} {5} (uint)({4}){0}[{1}] << {3};";
      }
      moves += fmt::format(fmt::runtime(move), own, lane, lane_names[lane / packed],
                           lane % packed * bits, bits == 8 ? "uchar" : "ushort",
                           lane % packed == 0 ? "=" : "|=");
    }
    if (loads) return line("{{ const {} v = {};{} }}", type, place, moves);
    line("{{ {} v;{} {} = v; }}", type, moves, place);
  }

  /// A part that a statement uses twice is computed once. The device's compiler shares the rest.
  void begin_statement(const std::vector<Expr>& roots) {
    known_.assign(1, {});
    readers_.clear();
    guarded_.clear();
    for (const Expr& expr : roots) count_readers(expr);
  }

  void count_readers(const Expr& expr) {
    if (expr->args.empty() || ++readers_[expr] > 1) return;
    for (const Expr& arg : expr->args) count_readers(arg);
  }

  Code root(const Expr& expr) {
    begin_statement({expr});
    return value(expr);
  }

  Code named(const Code& code, DType type) {
    if (code.binding == Code::Binding::Name) return code;
    const std::string name = new_name("t");
    line("const {} {} = {};", c_type(type, code.narrow), name, code.text);
    return {name, Code::Binding::Name, code.narrow};
  }

  std::string element(const Tensor& tensor, const Expr& index) {
    return fmt::format("{}[{}]", arrays_.at(tensor->id).name, value(index).text);
  }

  const Code* find_known(const Expr& expr) const {
    for (const ExprMap<Code>& scope : known_) {
      if (const auto found = scope.find(expr); found != scope.end()) return &found->second;
    }
    return nullptr;
  }

  Code value(const Expr& expr) {
    uses_doubles_ = uses_doubles_ || expr.dtype() == DType::Float64;
    if (expr->kind == Kind::Const) return c_constant(expr);
    if (const Code* known = find_known(expr)) return *known;
    Code code = expr->kind == Kind::Var ? variables_.at(expr->id) : compute(expr);
    if (!code.narrow && is_narrow(expr, facts_)) {
      code = {"(int)" + code.within(Code::Binding::Prefix), Code::Binding::Prefix, true};
    }
    if (readers_[expr] <= 1 && code.text.size() <= max_inline_letters) return code;
    code = named(code, expr.dtype());
    return known_.back()[expr] = code;
  }

  Code instruction(const Expr& call) {
    std::vector<std::string> operands;
    for (const Expr& arg : call->args) {
      operands.push_back(arg->kind == Kind::Address ? "&" + element(arg->tensor, arg->args[0])
                                                    : value(arg).text);
    }
    return {fmt::format("{}({})", call->name, fmt::join(operands, ", ")), Code::Binding::Prefix};
  }

  Code compute(const Expr& expr) {
    if (expr->kind == Kind::Call) return instruction(expr);
    if (expr->kind == Kind::Load) {
      const std::string text = element(expr->tensor, expr->args[0]);
      if (expr.dtype() == DType::Bool) return {text + " != 0", Code::Binding::Loose};
      return {text, Code::Binding::Prefix};
    }
    if (expr->kind == Kind::Require) return choose(expr, cast(expr.dtype(), 0));
    if (expr->kind == Kind::Select) {
      known_.back()[expr->args[0]] = value(expr->args[0]);
      if (needs_guard(expr->args[1]) || needs_guard(expr->args[2]))
        return choose(expr, expr->args[2]);
    }
    const bool repeats = repeats_operands(expr, facts_);
    std::vector<Code> operands;
    for (const Expr& arg : expr->args) {
      operands.push_back(repeats ? named(value(arg), arg.dtype()) : value(arg));
    }
    return c_operation(expr, operands, facts_, kind_);
  }

  /// Whether computing it could fault where a select does not choose it.
  bool needs_guard(const Expr& expr) {
    guarded_.clear();
    return has_unsafe_part(expr);
  }

  bool has_unsafe_part(const Expr& expr) {
    if (expr->args.empty() || find_known(expr) != nullptr || !guarded_.emplace(expr, true).second) {
      return false;
    }
    return expr->kind == Kind::Require || (expr->kind == Kind::Load && !expr->in_bounds) ||
           std::ranges::any_of(expr->args, [&](const Expr& arg) { return has_unsafe_part(arg); });
  }

  /// A select or a requirement, as a branch.
  Code choose(const Expr& expr, const Expr& otherwise) {
    const Code condition = value(expr->args[0]);
    const std::string name = new_name("t");
    const auto side = [&](const Expr& chosen) {
      known_.emplace_back();
      indented([&] { line("{} = {};", name, value(chosen).text); });
      known_.pop_back();
    };
    line("{} {};", c_type(expr.dtype()), name);
    line("if ({}) {{", condition.text);
    side(expr->args[1]);
    line("}} else {{");
    side(otherwise);
    if (expr->kind == Kind::Require) indented([&] { report_fault(expr); });
    line("}}");
    return {name};
  }

  /// Only the first thread to meet one writes its values.
  void report_fault(const Expr& require) {
    const std::string message = fault_message(require, "\x01");
    if (std::ranges::count(faults_, message) == 0) faults_.push_back(message);
    line("if ({}(fault, 0, {}) == 0) {{", words_.compare_exchange,
         std::ranges::find(faults_, message) - faults_.begin() + 1);
    known_.emplace_back();
    indented([&] {
      int place = 0;
      for (const Expr& operand : reported_values(require))
        line("(({}long*)fault)[{}] = {};", words_.global, ++place, value(operand).text);
    });
    known_.pop_back();
    line("}}");
  }

  const Launch& launch_;
  DeviceKind kind_;
  const Dialect& words_;
  Facts facts_ = launch_.facts();
  std::string text_;
  std::size_t depth_ = 1;
  std::map<std::string, int> name_counts_;
  std::map<std::uint64_t, Array> arrays_;
  std::map<std::uint64_t, Code> variables_;
  std::vector<std::string> faults_;
  bool uses_doubles_ = false;

  // Of the current statement.
  std::vector<ExprMap<Code>> known_;  ///< For each open branch of a select.
  ExprMap<int> readers_;
  ExprMap<bool> guarded_;  ///< What `needs_guard` has looked at.
};

}  // namespace

DeviceFunction write_function(const Launch& launch, DeviceKind dialect) {
  return Writer(launch, dialect).write();
}

DeviceImages build_images(const std::vector<DeviceFunction>& functions, const Target& target) {
  const Dialect& words = target.device == DeviceKind::Cuda ? cuda : opencl;
  DeviceImages result{{.kind = device_name(target.device)}, std::string(words.prelude)};
  result.code.uses_doubles = std::ranges::any_of(functions, &DeviceFunction::uses_doubles);
  if (result.code.uses_doubles) result.source += words.doubles;
  std::string kernels;
  for (const DeviceFunction& function : functions) {
    kernels += "\n" + function.text;
    result.code.launches.push_back(function.info);
  }
  result.source += define_instructions(kernels) + kernels;
  result.images = target.device == DeviceKind::Cuda ? compile_cuda(result.source, target)
                                                    : std::vector{result.source};
  for (const std::string& image : result.images)
    result.code.image_bytes.push_back(std::ssize(image));
  return result;
}

}  // namespace tw::gpu
