#pragma once

#include <string>
#include <vector>

#include "nessie/node.h"
#include "protocol/description.h"

// Turns a node's options into what it runs with.

namespace nessie::internal {

/// An RDMA card, like the kernel's pool of huge pages, needs all of a region to be there.
[[nodiscard]] bool commits_at_start(const NodeOptions& options);

/// For a node or a gateway. Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_threads(unsigned threads);

/// `options` with one thread's part of the node's memory and buffers. Errors: kInvalidArgument.
[[nodiscard]] Result<NodeOptions> options_of_worker(NodeOptions options);

/// Refuses the options that mean nothing with etcd, or without it. Errors: kInvalidArgument.
[[nodiscard]] Result<void> check_membership_options(const NodeOptions& options, bool with_etcd);

/// How many shards a node needs, since a slot can point only so far into one, and each thread has
/// as many as the others.
[[nodiscard]] unsigned count_shards(std::size_t memory_bytes, unsigned threads);

/// The layout of each of a node's `shards`. Errors: kInvalidArgument.
[[nodiscard]] Result<Layout> plan_layout(const NodeOptions& options, unsigned shards);

/// Whether a store can have `homes` nodes with `shards` each, and this host one such node.
/// Errors: kInvalidArgument, kNoMemory.
[[nodiscard]] Result<void> check_size(unsigned homes, unsigned shards, const Layout& layout);

/// Describes a new incarnation that listens on `listening`. The caller fills in its number.
[[nodiscard]] NodeInfo new_node_info(const NodeOptions& options, const Layout& layout,
                                     const std::vector<std::string>& listening, std::uint64_t seed);

/// Errors: those of `Region::create`.
[[nodiscard]] Result<rocketnet::Region> create_region(const NodeOptions& options,
                                                      const Layout& layout,
                                                      const std::string& atomic_domain);

}  // namespace nessie::internal
