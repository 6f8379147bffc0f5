// A software model of AMX and AVX-VNNI, from Intel's manual, for LD_PRELOAD on a CPU that has neither. It runs each
// such instruction when it traps, so it tests the machine code itself. It also stands for Linux's permission to use
// tiles.
//
// MODEL_FAULT=sums makes AMX's sums wrong, and MODEL_FAULT=permission refuses the permission.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { kNoPrefix, kPrefix66, kPrefixF3, kPrefixF2 };

// How many of each have run, for tests to read.
_Atomic int64_t tile_products, vector_products;

static int is_permitted;
static const char* fault = "";

static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} shapes;
static _Thread_local __attribute__((tls_model("initial-exec"))) uint8_t tiles[8][16][64];

static void require(int holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "instruction model: %s\n", rule);
  abort();
}

long syscall(long number, ...) {
  enum { kRequestPermission = 0x1023, kTileData = 18 };
  long x[6];
  va_list list;
  va_start(list, number);
  for (int i = 0; i < 6; ++i) x[i] = va_arg(list, long);
  va_end(list);
  if (number == SYS_arch_prctl && (int)x[0] == kRequestPermission && (int)x[1] == kTileData) {
    is_permitted = strcmp(fault, "permission") != 0;
    errno = EPERM;
    return is_permitted ? 0 : -1;
  }
  static long (*real)(long, ...);
  if (real == NULL) real = dlsym(RTLD_NEXT, "syscall");
  return real(number, x[0], x[1], x[2], x[3], x[4], x[5]);
}

// The pool's threads block every signal.
int pthread_sigmask(int how, const sigset_t* signals, sigset_t* old) {
  int (*real)(int, const sigset_t*, sigset_t*) = dlsym(RTLD_NEXT, "pthread_sigmask");
  if (signals == NULL) return real(how, NULL, old);
  sigset_t others = *signals;
  sigdelset(&others, SIGILL);
  return real(how, &others, old);
}

// An instruction with a three-byte VEX prefix, in the map 0F38.
struct Instruction {
  int opcode, prefix, is_wide;
  int reg, vvvv, rm;  // rm is -1 for memory.
  uint8_t* base;      // With the displacement.
  int64_t index;      // Scaled.
  int length;
};

static struct Instruction decode(const greg_t* registers) {
  static const int kOrder[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                               REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  const uint8_t* code = (const uint8_t*)registers[REG_RIP];
  require(code[0] == 0xC4 && (code[1] & 31) == 2, "an illegal instruction is none of the model's");
  const int r = ~code[1] >> 4 & 8, x = ~code[1] >> 3 & 8, b = ~code[1] >> 2 & 8, mode = code[4] >> 6;
  struct Instruction it = {code[3], code[2] & 3, code[2] >> 2 & 1, r | (code[4] >> 3 & 7), ~code[2] >> 3 & 15};
  int base = code[4] & 7;
  it.rm = mode == 3 ? b | base : -1;
  it.length = 5;
  if (mode == 3) return it;
  const int has_index = base == 4;
  if (has_index) {
    const int index = x | (code[5] >> 3 & 7);
    it.index = index == 4 ? 0 : registers[kOrder[index]] << (code[5] >> 6);
    base = code[it.length++] & 7;
  }
  const int has_base = mode != 0 || base != 5;
  int32_t displacement = mode == 1 ? (int8_t)code[it.length++] : 0;
  if (mode == 2 || !has_base) memcpy(&displacement, code + it.length, 4), it.length += 4;
  const greg_t start = has_base ? registers[kOrder[b | base]] : has_index ? 0 : registers[REG_RIP] + it.length;
  it.base = (uint8_t*)(start + displacement);
  return it;
}

static int32_t byte(const uint8_t* x, int has_sign) { return has_sign ? (int8_t)*x : *x; }

static float bfloat(const uint8_t* x) {
  float value = 0;
  if ((x[1] & 0x7F) != 0 || (x[0] & 0x80) != 0) memcpy((char*)&value + 2, x, 2);  // Subnormals count as zero.
  return value;
}

static void multiply_tiles(struct Instruction it) {
  const int c = it.reg, a = it.rm, b = it.vvvv;
  require(c != a && c != b && a != b, "a product's tiles are distinct");
  require(shapes.rows[c] == shapes.rows[a] && shapes.row_bytes[c] == shapes.row_bytes[b] &&
              shapes.row_bytes[a] == 4 * shapes.rows[b],
          "a product's shapes agree");
  const int a_has_sign = it.prefix == kPrefixF2 || it.prefix == kPrefixF3;
  const int b_has_sign = it.prefix == kPrefixF2 || it.prefix == kPrefix66;
  const int is_wrong = strcmp(fault, "sums") == 0;
  for (int m = 0; m < shapes.rows[c]; ++m) {
    for (int n = 0; n < shapes.row_bytes[c]; n += 4) {
      union {
        uint32_t whole;
        float real;
      } sum;
      memcpy(&sum, &tiles[c][m][n], 4);
      for (int k = is_wrong ? 4 : 0; k < shapes.row_bytes[a]; ++k) {
        const uint8_t *left = &tiles[a][m][k], *right = &tiles[b][k / 4][n + k % 4];
        if (it.opcode == 0x5E) sum.whole += byte(left, a_has_sign) * byte(right, b_has_sign);
        if (it.opcode == 0x5C && k % 2 == 0) sum.real += bfloat(left) * bfloat(right);
      }
      memcpy(&tiles[c][m][n], &sum, 4);
    }
  }
  ++tile_products;
}

static void configure(const uint8_t* memory) {
  memcpy(&shapes, memory, sizeof shapes);
  memset(tiles, 0, sizeof tiles);
  require(shapes.palette == 1 && shapes.start_row == 0, "the palette is 1");
  for (int i = 0; i < 16; ++i) {
    require(shapes.rows[i] <= (i < 8 ? 16 : 0) && shapes.row_bytes[i] <= 64 && shapes.row_bytes[i] % 4 == 0 &&
                (shapes.rows[i] == 0) == (shapes.row_bytes[i] == 0) && (i >= 14 || shapes.reserved[i] == 0),
            "each tile has a valid shape");
  }
}

static void run_amx(struct Instruction it) {
  if (it.opcode == 0x49 && it.prefix == kNoPrefix) {
    if (it.rm < 0) configure(it.base + it.index);
    if (it.rm == 0) memset(&shapes, 0, sizeof shapes);  // tilerelease
    return;
  }
  require(is_permitted, "the process has asked for the tiles");
  require(it.reg < 8 && shapes.rows[it.reg] > 0, "the tile is configured");
  if (it.opcode == 0x5E || (it.opcode == 0x5C && it.prefix == kPrefixF3)) return multiply_tiles(it);
  require(it.opcode == 0x49 || it.opcode == 0x4B, "an illegal instruction is none of the model's");
  if (it.prefix == kPrefixF2) memset(tiles[it.reg], 0, sizeof tiles[0]);  // tilezero, tileloadd
  for (int row = 0; it.opcode == 0x4B && row < shapes.rows[it.reg]; ++row) {
    uint8_t *memory = it.base + row * it.index, *tile = tiles[it.reg][row];
    memcpy(it.prefix == kPrefixF3 ? memory : tile, it.prefix == kPrefixF3 ? tile : memory, shapes.row_bytes[it.reg]);
  }
}

// vpdpbusd and vpdpwssd. The signal's frame has the registers as XSAVE lays them out.
static void run_vnni(struct Instruction it, uint8_t* state) {
  enum { kLowHalves = 160, kInUse = 512, kHighHalves = 576 };
  if ((state[kInUse] & 2) == 0) memset(state + kLowHalves, 0, 256);
  if ((state[kInUse] & 4) == 0) memset(state + kHighHalves, 0, 256);
  state[kInUse] |= 6;
  for (int half = 0; half < 2; ++half) {
    uint8_t* file = state + (half == 0 ? kLowHalves : kHighHalves);
    const uint8_t* a = file + 16 * it.vvvv;
    const uint8_t* b = it.rm < 0 ? it.base + it.index + 16 * half : file + 16 * it.rm;
    uint32_t sums[4] = {0};
    if (half == 0 || it.is_wide) {
      memcpy(sums, file + 16 * it.reg, 16);
      for (int i = 0; i < 16; ++i) {
        if (it.opcode == 0x50) sums[i / 4] += a[i] * byte(b + i, 1);
        if (it.opcode == 0x52 && i % 2 == 0)
          sums[i / 4] += (byte(a + i + 1, 1) * 256 + a[i]) * (byte(b + i + 1, 1) * 256 + b[i]);
      }
    }
    memcpy(file + 16 * it.reg, sums, 16);
  }
  vector_products += it.opcode == 0x50;
}

static void on_illegal_instruction(int signal, siginfo_t* information, void* context) {
  mcontext_t* machine = &((ucontext_t*)context)->uc_mcontext;
  const struct Instruction it = decode(machine->gregs);
  if ((it.opcode == 0x50 || it.opcode == 0x52) && it.prefix == kPrefix66) {
    run_vnni(it, (uint8_t*)machine->fpregs);
  } else {
    run_amx(it);
  }
  machine->gregs[REG_RIP] += it.length;
}

__attribute__((constructor)) static void install(void) {
  if (getenv("MODEL_FAULT") != NULL) fault = getenv("MODEL_FAULT");
  sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO}, NULL);
}
