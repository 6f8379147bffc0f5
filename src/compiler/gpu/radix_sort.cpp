// add_radix_sort(): least significant digit first. A digit has as many values as a workgroup has invocations.
//
//   for each digit:
//     for each tile:  count its keys of each value
//     scan each row's counts, value by value, which gives each tile its places
//     for each tile:
//       for each round, of one key an invocation:
//         set a bit in the mask of the key's value; the bits below it are the key's rank among its equals
//         put the key at its rank in shared memory
//       write the keys out                        // Equal digits are neighbours, so the stores coalesce.
#include "compiler/gpu/scan.h"
#include "compiler/gpu/sort.h"
#include "compiler/gpu/workgroup.h"
#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

constexpr int64_t kMaskBits = 32;
constexpr int64_t kMostRounds = 8;
constexpr double kCountOperations = 20;  // For each key.
constexpr double kMoveOperations = 120;

// The buffers of the two shaders. The first has the counts of the tiles, and the second their running sums.
enum Argument : uint8_t { kKeys, kCounts, kPlaces, kNextKeys, kNextPlaces, kArguments };

// What both shaders start from: a workgroup for each tile, with the digit's first bit as the launch's parameter.
struct TileShader {
  TileShader(const KeyedRows& rows, const Target& target, int arguments, const char* name)
      : data(rows),
        values(roomy_group(target)),
        tile(radix_tile(data.type, target)),
        tiles(data.pitch / tile),
        shader(std::make_shared<kernel::Pool>(), arguments, data.rows * tiles, values, {name}),
        round(shader.pool->fresh_var(tile / values)),
        offset(round * values + shader.invocation),
        row(floor_div(shader.group, tiles)),
        count_index(shader.invocation * tiles + floor_mod(shader.group, tiles)) {
    shader.parameters[0] = shader.pool->fresh_var(bits_of(data.type));
  }

  Expr element(int buffer, Scalar type) const {
    return load(buffer, type, data.rows * data.pitch, shader.group * tile + offset);
  }

  Expr digit_of(Expr key) const {
    const Expr shifted = binary(Kind::Shr, key, from_index(shader.parameters[0], key->type));
    return known_index(cast(shifted, Scalar::I32) & (values - 1), values);
  }

  Expr word(int64_t value) const { return shader.pool->constant(Scalar::I32, value); }

  const KeyedRows& data;
  int64_t values, tile, tiles;
  Shader shader;
  Expr round;
  Expr offset;  // Of the invocation's key of that round, in the tile.
  Expr row;
  Expr count_index;  // In the row's counts, of this tile and the value that has the invocation's number.
};

Shader count_digits(TileShader pass) {
  Shader& shader = pass.shader;
  const int counts = shader.add_array(MemorySpace::Workgroup, Scalar::I32, pass.values);
  const Expr digit = pass.digit_of(pass.element(kKeys, pass.data.type));
  shader.body = {write_all({shader.write(counts, shader.invocation, pass.word(0))}), barrier()};
  append(shader.body, for_all(pass.round, {atomic_write(Kind::Add, {shader.write(counts, digit, pass.word(1))})}));
  const Expr place = pass.row * (pass.values * pass.tiles) + pass.count_index;
  append(shader.body, {barrier(), write_all({shader.write(kCounts, place, shader.read(counts, shader.invocation))})});
  return std::move(shader);
}

// The shared memory of move_keys().
struct Staging {
  int masks;  // For each 32 invocations and each value: which of them have a key with that digit, in this round.
  int next;   // For each value: the rank in the tile of its next key.
  int moves;  // For each value: how far its keys' places in the row are from their ranks in the tile.
  int keys, places;
};

void find_starts(TileShader& pass, const Staging& staging) {
  Shader& shader = pass.shader;
  const int64_t row_size = pass.values * pass.tiles;
  const auto sum_at = [&](Expr index) {
    return load(kCounts, Scalar::I32, pass.data.rows * row_size, pass.row * row_size + index);
  };
  const Expr start_in_row = select(in_range(pass.count_index, 1), pass.word(0), sum_at(pass.count_index - 1));
  const Expr count = sum_at(pass.count_index) - start_in_row;
  const Expr start_in_tile = scan_over_team(shader, shader.body, Kind::Add, count, pass.values).before;
  kernel::Stores starts = {shader.write(staging.next, shader.invocation, start_in_tile),
                           shader.write(staging.moves, shader.invocation, start_in_row - start_in_tile)};
  for (int64_t word = 0; word < pass.values / kMaskBits; ++word)
    starts.push_back(shader.write(staging.masks, shader.invocation + word * pass.values, pass.word(0)));
  append(shader.body, {write_all(starts), barrier()});
}

// An invocation touches only its own bit of the masks, so it may set the next round's while others clear theirs.
Block rank_one_round(TileShader& pass, const Staging& staging) {
  Shader& shader = pass.shader;
  const Expr key = pass.element(kKeys, pass.data.type);
  const Expr digit = pass.digit_of(key);
  const Expr own_word = floor_div(shader.invocation, kMaskBits);
  const Expr own_bit =
      binary(Kind::Shl, pass.word(1), from_index(floor_mod(shader.invocation, kMaskBits), Scalar::I32));
  const Statement flip_own_bit =
      atomic_write(Kind::Xor, {shader.write(staging.masks, own_word * pass.values + digit, own_bit)});

  Expr rank = shader.read(staging.next, digit);
  Expr later_equals = pass.word(0);
  for (int64_t word = 0; word < pass.values / kMaskBits; ++word) {
    const Expr equals = shader.read(staging.masks, digit + word * pass.values);
    const Expr is_own = in_range(own_word - word, 1);
    const Expr earlier = select(is_own, own_bit - 1, select(in_range(own_word, word), pass.word(0), pass.word(-1)));
    rank = rank + unary(Kind::Popcnt, equals & earlier);
    later_equals = later_equals | (equals & ~(earlier | select(is_own, own_bit, pass.word(0))));
  }
  const Variable own_rank(shader, Scalar::I32);
  const Variable followers(shader, Scalar::I32);
  const Expr slot = known_index(rank, pass.tile);
  return {flip_own_bit,
          barrier(),
          write_all({own_rank.becomes(rank), followers.becomes(later_equals), shader.write(staging.keys, slot, key),
                     shader.write(staging.places, slot, pass.element(kPlaces, Scalar::I32))}),
          barrier(),
          flip_own_bit,
          write_all({{staging.next, digit, *own_rank + 1, equal(*followers, pass.word(0))}})};
}

Shader move_keys(TileShader pass) {
  Shader& shader = pass.shader;
  const auto shared = [&](Scalar type, int64_t size) { return shader.add_array(MemorySpace::Workgroup, type, size); };
  const Staging staging = {.masks = shared(Scalar::I32, pass.values * pass.values / kMaskBits),
                           .next = shared(Scalar::I32, pass.values),
                           .moves = shared(Scalar::I32, pass.values),
                           .keys = shared(pass.data.type, pass.tile),
                           .places = shared(Scalar::I32, pass.tile)};
  find_starts(pass, staging);
  append(shader.body, for_all(pass.round, rank_one_round(pass, staging)));

  const Expr key = shader.read(staging.keys, pass.offset);
  const Expr in_row = shader.read(staging.moves, pass.digit_of(key)) + from_index(pass.offset, Scalar::I32);
  const Expr place = pass.row * pass.data.pitch + known_index(in_row, pass.data.pitch);
  append(
      shader.body,
      for_all(pass.round, {write_all({shader.write(kNextKeys, place, key),
                                      shader.write(kNextPlaces, place, shader.read(staging.places, pass.offset))})}));
  return std::move(shader);
}

LineScan scan_of_counts(int counts, int sums, int64_t rows, int64_t length) {
  LineScan scan = {.pool = std::make_shared<kernel::Pool>()};
  scan.lines = {scan.pool->fresh_var(rows)};
  scan.step = scan.pool->fresh_var(length);
  scan.init = scan.pool->constant(Scalar::I32, 0);
  const Expr place = scan.lines[0] * length + scan.step;
  scan.element = {sums, place, load(counts, Scalar::I32, rows * length, place), scan.pool->boolean(true)};
  return scan;
}

}  // namespace

int64_t radix_tile(Scalar key_type, const Target& target) {
  const int64_t values = roomy_group(target);
  const int64_t table_bytes = values * values / 8 + 14 * values;  // The masks, two words a value, and the team's scan.
  int64_t tile = kMostRounds * values;
  while (table_bytes + tile * (bytes_of(key_type) + 4) > shared_budget(target)) tile /= 2;
  return tile;
}

void add_radix_sort(KeyedRows& data, const Target& target, Job& job) {
  const int64_t size = data.rows * data.pitch;
  const int64_t values = roomy_group(target);
  const int64_t tiles = data.pitch / radix_tile(data.type, target);
  int next_keys = job.add_scratch(size * bytes_of(data.type));
  int next_places = job.add_scratch(size * 4);
  const int counts = job.add_scratch(data.rows * values * tiles * 4);
  const int sums = job.add_scratch(data.rows * values * tiles * 4);

  // The launches of one digit, which the others repeat.
  const auto first = std::ssize(job.launches);
  job.add(count_digits({data, target, kCounts + 1, "radix-count"}), kCountOperations * static_cast<double>(size));
  schedule_scan(scan_of_counts(counts, sums, data.rows, values * tiles), target, job);
  job.add(move_keys({data, target, kArguments, "radix-move"}), kMoveOperations * static_cast<double>(size));
  std::vector launches(job.launches.begin() + first, job.launches.end());
  job.launches.resize(first);

  const int digit_bits = std::countr_zero(static_cast<uint64_t>(values));
  for (int bit = 0; bit < data.key_bits; bit += digit_bits) {
    launches.front().buffers = {data.keys, counts};
    launches.back().buffers = {data.keys, sums, data.places, next_keys, next_places};
    launches.front().parameters[0] = launches.back().parameters[0] = bit;
    job.launches.insert(job.launches.end(), launches.begin(), launches.end());
    std::swap(data.keys, next_keys);
    std::swap(data.places, next_places);
  }
}

}  // namespace canter::gpu
