#pragma once

#include "client/engine_pool.h"
#include "nessie/client.h"

namespace nessie::internal {

/// As `Client::dump`. `engine` is of the same store, and has no other use meanwhile.
[[nodiscard]] Result<DumpProgress> dump_store(Client& client, Engine& engine,
                                              const DumpOptions& options);

/// As `Client::restore`. `engines` are those of `client`.
[[nodiscard]] Result<DumpProgress> restore_store(Client& client, EnginePool& engines,
                                                 const RestoreOptions& options);

}  // namespace nessie::internal
