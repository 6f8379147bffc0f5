// Finding the other processes, through the host's key-value store.
#pragma once

#include <vector>

#include "api/pjrt/abi.h"
#include "runtime/collectives/peers.h"

namespace canter::pjrt {

// The host keeps the store for as long as the client.
SharedTable shared_table(const ClientCreateArgs& args);

// How many devices each process has. Throws, naming it, if one does not say in time.
std::vector<int> count_devices(const SharedTable& table, int process, int processes, int own_count);

}  // namespace canter::pjrt
