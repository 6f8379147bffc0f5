#include <new>

#include "api/c/handles.h"

namespace canter::capi {
namespace {

canter_error out_of_memory{ErrorKind::Exhausted, "out of memory"};

canter_error* make_error(ErrorKind kind, const char* message) noexcept {
  try {
    return new canter_error{kind,
                            (kind == ErrorKind::Internal ? "this is a bug in Canter: " : "") + std::string(message)};
  } catch (...) {
    return &out_of_memory;
  }
}

}  // namespace

canter_error* current_error() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return make_error(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return make_error(ErrorKind::Internal, error.what());
  } catch (...) {
    return make_error(ErrorKind::Internal, "an exception of an unknown type");
  }
}

}  // namespace canter::capi

static_assert(static_cast<int>(canter::ErrorKind::Cancelled) + 1 == CANTER_ERROR_CANCELLED &&
              static_cast<int>(canter::ErrorKind::Internal) + 1 == CANTER_ERROR_INTERNAL);

int32_t canter_error_kind(const canter_error* error) {
  return error != nullptr ? static_cast<int>(error->kind) + 1 : 0;
}

const char* canter_error_message(const canter_error* error) { return error != nullptr ? error->message.c_str() : ""; }

void canter_error_free(canter_error* error) {
  if (error != &canter::capi::out_of_memory) delete error;
}
