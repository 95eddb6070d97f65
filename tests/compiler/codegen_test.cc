#include "compiler/codegen/codegen.h"

#include <random>

#include "compiler/codegen/schedule.h"
#include "tests/compiler/test_module.h"
#include "tests/expect_error.h"

namespace oarlock {
namespace {

constexpr int64_t kSmall = 64;
constexpr int64_t kLarge = int64_t{16} << 20;

// A region in the making. Tensor 0 is an input.
struct Plan {
  Plan() { add_tensor(Storage::kRegister, kSmall); }

  int32_t add_tensor(Storage storage, int64_t size) {
    const auto index = static_cast<int32_t>(region.tensors.size());
    region.tensors.push_back({DType::kFloat32, {}, storage, 0, index});
    bytes.push_back(size);
    return index;
  }

  int32_t step(Indices inputs, int64_t size = kSmall) {
    region.steps.push_back({{}, std::move(inputs), {add_tensor(Storage::kArena, size)}});
    return region.steps.back().outputs[0];
  }

  int32_t view(int32_t tensor) {
    const int32_t index = add_tensor(Storage::kView, kSmall);
    region.tensors[index].root = region.tensors[tensor].root;
    return index;
  }

  int32_t block(int32_t tensor) const { return region.tensors[tensor].index; }
  void schedule() { codegen::schedule(region, bytes); }

  Region region;
  std::vector<int64_t> bytes;
};

TEST(Schedule, ALineIsOneChainInTwoBlocks) {
  Plan plan;
  for (int32_t i = 0, x = 0; i < 5; ++i) x = plan.step({x});
  plan.schedule();
  ASSERT_EQ(plan.region.chains.size(), 1);
  EXPECT_EQ(plan.region.chains[0].steps, (Indices{0, 1, 2, 3, 4}));
  EXPECT_EQ(plan.region.block_devices.size(), 2);
}

TEST(Schedule, AForkIsThreeChains) {
  Plan plan;
  const int32_t root = plan.step({0});
  plan.step({plan.step({root})});
  plan.step({plan.step({root})});
  plan.schedule();
  ASSERT_EQ(plan.region.chains.size(), 3);
  EXPECT_EQ(plan.region.chains[0].successors, (Indices{1, 2}));
  EXPECT_EQ(plan.region.chains[1].steps, (Indices{1, 2}));
  EXPECT_EQ(plan.region.chains[2].steps, (Indices{3, 4}));
}

TEST(Schedule, SmallBranchesShareNoBlock) {
  Plan plan;
  const int32_t left = plan.step({0});
  const int32_t left_end = plan.step({left});
  const int32_t right = plan.step({0});
  plan.step({left_end, plan.step({right})});
  plan.schedule();
  EXPECT_NE(plan.block(left), plan.block(right));
  ASSERT_EQ(plan.region.chains.size(), 3);
  EXPECT_EQ(plan.region.chains[1].predecessor_count, 0);
}

TEST(Schedule, ALargeWriterReusesABlockAndWaitsForItsReaders) {
  Plan plan;
  const int32_t left = plan.step({0}, kLarge);
  const int32_t left_end = plan.step({plan.view(left)});
  const int32_t right = plan.step({0}, kLarge);
  plan.step({left_end, right});
  plan.schedule();
  EXPECT_EQ(plan.block(left), plan.block(right));
  ASSERT_EQ(plan.region.chains.size(), 1);
  EXPECT_EQ(plan.region.chains[0].steps, (Indices{0, 1, 2, 3}));
}

// For each step, the steps that the chains make finish before it starts.
std::vector<std::vector<bool>> find_ancestors(const Region& region) {
  const std::vector<bool> none(region.steps.size());
  std::vector<std::vector<bool>> of_step(region.steps.size());
  std::vector<std::vector<bool>> of_chain(region.chains.size(), none);
  Indices waited_for(region.chains.size());
  for (size_t index = 0; index < region.chains.size(); ++index) {
    const Chain& chain = region.chains[index];
    EXPECT_EQ(chain.predecessor_count, waited_for[index]);
    std::vector<bool>& done = of_chain[index];
    for (const int32_t step : chain.steps) {
      of_step[step] = done;
      done[step] = true;
    }
    for (const int32_t successor : chain.successors) {
      ++waited_for[successor];
      for (size_t step = 0; step < done.size(); ++step) {
        if (done[step]) of_chain[successor][step] = true;
      }
    }
  }
  return of_step;
}

Plan random_plan(unsigned seed, int steps) {
  std::mt19937 random(seed);
  Plan plan;
  for (int step = 0; step < steps; ++step) {
    Indices inputs(random() % 4);
    for (int32_t& input : inputs) {
      const size_t count = plan.region.tensors.size();
      const size_t reach = random() % 10 == 0 ? count : std::min<size_t>(count, 5);
      input = static_cast<int32_t>(count - 1 - random() % reach);
      if (random() % 5 == 0) input = plan.view(input);
    }
    const int32_t output = plan.step(inputs, random() % 4 == 0 ? kLarge : kSmall << random() % 4);
    if (random() % 10 == 0) plan.region.tensors[output].storage = Storage::kOwned;
    if (random() % 10 == 0)
      plan.region.steps.back().outputs.push_back(plan.add_tensor(Storage::kArena, kSmall));
  }
  return plan;
}

// If the serial order is right, and the chains order every two steps that conflict as it does, then
// every order that they allow is right.
TEST(Schedule, EveryOrderThatTheChainsAllowIsSafe) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    // A few reach further back than the scheduler tracks ancestry.
    Plan plan = random_plan(seed, seed < 2 ? 2200 : 40);
    plan.schedule();
    const Region& region = plan.region;
    const auto ancestors = find_ancestors(region);
    Indices writer(region.tensors.size(), -1);
    Indices occupant(region.block_devices.size(), -1);
    std::vector<Indices> users(region.block_devices.size());
    for (int32_t step = 0; step < std::ssize(region.steps); ++step) {
      ASSERT_FALSE(ancestors[step].empty()) << "step " << step << " is in no chain";
      for (const int32_t output : region.steps[step].outputs) {
        writer[output] = step;
        if (region.tensors[output].storage != Storage::kArena) continue;
        for (const int32_t user : std::exchange(users[plan.block(output)], {step}))
          ASSERT_TRUE(ancestors[step][user]) << step << " may overwrite what " << user << " uses";
        occupant[plan.block(output)] = output;
      }
      for (const int32_t input : region.steps[step].inputs) {
        const int32_t root = region.tensors[input].root;
        ASSERT_TRUE(root == 0 || ancestors[step][writer[root]]) << step << " may read too early";
        if (region.tensors[root].storage != Storage::kArena) continue;
        ASSERT_EQ(occupant[plan.block(root)], root);
        users[plan.block(root)].push_back(step);
      }
    }
  }
}

// A loop whose body has two kernels.
struct Bytecode : testing::Test, test::TestModule {
  void SetUp() override {
    ir::Val trips = input({}, DType::kInt64);
    ir::Val x = input({module.new_size_symbol(), 2});
    ir::Val w = weight("w", {2, 2});
    module.main.results =
        b.loop(trips, nullptr, {x}, [&](ir::Builder& inner, ir::Val, const ir::Vals& carried) {
          return ir::LoopStep{nullptr, {inner.softmax(inner.matmul(carried[0], w), 1)}, {}};
        });
    program.devices = {"cpu"};
    codegen::generate(module, program);
  }

  Program program;
};

TEST_F(Bytecode, Disassembles) {
  EXPECT_EQ(disassemble(program), R"(function prepare: 0 parameters, 0 registers, 0 slots
     0  g0 = store c1 bool[]
     1  g1 = store c0 float32[2, 2] w
     2  return

function main: 2 parameters, 7 registers, 4 slots
     0  s0 = size_of r1, axis 0
     1  s1 = 0
     2  s2 = read r0
     3  r3 = load_global g0
     4  s3 = read r3
     5  r2 = share r1
     6  jump 12 if s1 >= s2
     7  jump 12 if s3 == 0
     8  launch region 0
          t0: float32[s0, 2] in r2
          t1: float32[2, 2] in g1
          t2: float32[s0, 2] in block 0
          t3: float32[s0, 2] in its own buffer
          chain 0, then []:
            t2 = matmul(t0, t1)
            t3 = softmax(t2) axis=1
          r4 = t3
     9  r2 = move r4
    10  increment s1
    11  jump 6
    12  r5 = move r2
    13  r6 = move r5
    14  return r6

)");
}

Instruction& first(Program& program, Opcode opcode) {
  return *std::ranges::find(program.main.code, opcode, &Instruction::opcode);
}

Region& body(Program& program) { return program.main.regions[0]; }
RegionTensor& product(Program& program) {
  return body(program).tensors[body(program).steps[0].outputs[0]];
}

TEST_F(Bytecode, TheVerifierRejectsDamage) {
  const std::pair<void (*)(Program&), std::string_view> cases[] = {
      {[](Program& p) { p.main.code.clear(); }, "a function is missing"},
      {[](Program& p) { p.main.code.pop_back(); }, "does not return"},
      {[](Program& p) { p.main.register_count = 1; }, "too few registers"},
      {[](Program& p) { p.main.slot_count = 0; }, "no slot"},
      {[](Program& p) { p.constants.clear(); }, "no constant"},
      {[](Program& p) { p.globals.clear(); }, "no global"},
      {[](Program& p) { p.devices.clear(); }, "no device"},
      {[](Program& p) { p.main.code[0] = p.prepare.code[0]; }, "only 'prepare'"},
      {[](Program& p) { p.main.code[0].opcode = Opcode{200}; }, "unknown opcode"},
      {[](Program& p) { first(p, Opcode::kJump).a = 99; }, "no instruction 99"},
      {[](Program& p) { first(p, Opcode::kMove).b = -1; }, "no register -1"},
      {[](Program& p) { first(p, Opcode::kLaunch).a = 1; }, "no region 1"},
      {[](Program& p) { product(p).shape[0] = 99; }, "no integer 99"},
      {[](Program& p) { product(p).index = 7; }, "no block 7"},
      {[](Program& p) { product(p).root = 0; }, "wrong root"},
      {[](Program& p) { body(p).exports[0].tensor = product(p).root; }, "outlives its launch"},
      {[](Program& p) { body(p).steps[0].outputs = {0}; }, "writes to an input"},
      {[](Program& p) { std::swap(body(p).steps[0], body(p).steps[1]); }, "before it is written"},
      {[](Program& p) { body(p).chains[0].predecessor_count = 1; }, "never start"},
      {[](Program& p) { body(p).chains[0].successors = {0}; }, "out of order"},
      {[](Program& p) { body(p).chains[0].steps.pop_back(); }, "exactly one chain"},
  };
  verify(program);
  for (const auto& [damage, message] : cases) {
    Program damaged = program;
    damage(damaged);
    EXPECT_ERROR(verify(damaged), kModel, message) << message;
  }
}

}  // namespace
}  // namespace oarlock
