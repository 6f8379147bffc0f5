// Random collectives and Shardy ops. On one device, each passes its operand on.
#include "testing/random/generator.h"

namespace canter::random {
namespace {

using enum Op;

Literal zeros(int64_t columns) { return Literal::splat({DType::I64, {1, columns}}, 0); }

Value collective(Builder& b, Op op, Value x, int64_t dimension) {
  if (op == CollectivePermute) return b.op(op, {x}, x.type(), {{"source_target_pairs", zeros(2)}});
  Attributes attributes = {{"replica_groups", zeros(1)}};
  for (const char* name : {"all_gather_dim", "scatter_dimension", "split_dimension", "concat_dimension"}) {
    if (find_attribute(op, name) != nullptr) attributes.set(name, dimension);
  }
  if (op == AllToAll) attributes.set("split_count", int64_t{1});
  return b.node(op, {x}, {x.type()}, attributes, std::vector(info(op).regions, b.combiner(Add, x.dtype())))->result();
}

void add_collective(Generator& g) {
  const Item x = g.any(1);
  const int64_t dimension = g.between(0, x.rank() - 1);
  const Op op = g.choose<Op>({AllGather, AllReduce, AllToAll, CollectiveBroadcast, CollectivePermute, CollectiveReduce,
                              CrossReplicaSum, ReduceScatter});
  const bool in_background = g.one_in(3);
  auto subject = [&](Builder& b) {
    if (!in_background) return collective(b, op, x.value, dimension);
    const Region work = b.region({x.type()}, [&](Builder& inner, const Values& only) {
      return Values{collective(inner, op, only[0], dimension)};
    });
    return b.op(AsyncDone, {b.node(AsyncStart, {x.value}, {tuple_type({x.type()})}, {}, {work})->result()}, x.type());
  };
  g.add(x.with(g.either(subject, [&](Builder&) { return x.value; })));
}

void add_device_number(Generator& g) {
  const Type type(DType::U32, {});
  const Op op = g.choose<Op>({PartitionId, ReplicaId});
  g.add({g.either([&](Builder& b) { return b.op(op, {}, type); }, [&](Builder& b) { return b.splat(type, 0); })});
}

void add_sharding(Generator& g) {
  const Item x = g.any();
  const Op op =
      g.choose<Op>({ManualComputation, NamedComputation, PropagationBarrier, Reshard, ShardingConstraint, Cast});
  auto subject = [&](Builder& b) {
    b.node(ShardingGroup, {x.value}, {});
    const Region same = b.region({x.type()}, [](Builder&, const Values& only) { return only; });
    return b.node(op, {x.value}, {x.type()}, {}, std::vector(info(op).regions, same))->result();
  };
  g.add(x.with(g.either(subject, [&](Builder&) { return x.value; })));
}

}  // namespace

void add_device_op(Generator& g) {
  g.choose<void (*)(Generator&)>({add_collective, add_collective, add_device_number, add_sharding})(g);
}

}  // namespace canter::random
