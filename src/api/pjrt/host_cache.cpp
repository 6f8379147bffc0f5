// What Python needs to spare jaxlib converting a module: see python/canter/_jax/envelope.py and cache.py.
#include "abi/program_cache.h"
#include "canter/canter.h"
#include "compiler/driver/compile.h"
#include "compiler/graph/reader/bytecode/bytecode.h"

using namespace canter;

extern "C" CANTER_API int canter_private_can_read(const char* module, size_t size) noexcept try {
  return can_read_unconverted({module, size}) ? 1 : 0;
} catch (const std::exception&) {
  return 0;
}

// Passes the value to `receive`, if there is one.
extern "C" CANTER_API void canter_private_cache_find(const char* key, size_t key_size,
                                                     void (*receive)(const char* value, size_t size)) noexcept try {
  const auto found = ProgramCache::from_environment().find(cache_key({key, key_size}, {}, "host"));
  if (found) receive(found->annex.data(), found->annex.size());
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): compiling will report it.
}

extern "C" CANTER_API void canter_private_cache_store(const char* key, size_t key_size, const char* value,
                                                      size_t size) noexcept try {
  ProgramCache::from_environment().store(cache_key({key, key_size}, {}, "host"), {.annex = {value, size}});
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the cache only ever saves time.
}
