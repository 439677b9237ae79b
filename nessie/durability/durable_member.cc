#include "durability/durable_member.h"

#include <fmt/core.h>

#include <algorithm>

#include "rocketnet/log.h"

namespace nessie::internal {

Result<void> DurableMember::recover(const storage::Folder& folder, ReadingProgress& progress) {
  folder_ = folder;
  HashIndex& index = shard().index();
  return recover_shard(folder, index, progress, index.info().number % shard_map().shards_per_node)
      .map([this](const RecoveredShard& recovered) { recovered_ = recovered; });
}

Result<void> DurableMember::open(const NodeOptions& options,
                                 const storage::JournalOptions& journal_options, Time serve_at) {
  serve_at_ = serve_at;
  auto sink = DiskSink::open(worker(), *folder_, recovered_.journal, shard().index(), shard().log(),
                             journal_options);
  if (!sink) return fail(sink.error());
  sink_ = std::move(*sink);
  snapshots_only_ = journal_options.snapshots_only;
  if (recovered_.dropped_keys > 0) {
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   fmt::format("{} keys in {} do not fit in memory, and are evicted",
                               recovered_.dropped_keys, rocketnet::quote(folder_->path())));
    journal().request_snapshot();
  }
  if (shard_map().data_nodes() == 1) return {};
  return PeerCheck::open(worker(), *folder_, describe(0), options, journal().synced_position())
      .map([this](std::unique_ptr<PeerCheck> check) { peer_check_ = std::move(check); });
}

Result<void> DurableMember::check_current() const {
  return peer_check_ ? peer_check_->verdict() : Result<void>();
}

Result<void> DurableMember::check_serving(Time now) const {
  if (peer_check_ && !peer_check_->verdict()) return peer_check_->verdict();
  if (has_served_) return {};
  // Erasing an evicted key logs nothing, so the files must forget it first.
  const bool forgetting = recovered_.dropped_keys > 0 && sink_ && journal().snapshot_pending();
  if (forgetting && !(journal().status() && journal().snapshot_status())) {
    const Result<void>& cause =
        journal().status() ? journal().snapshot_status() : journal().status();
    return fail(Errc::kPeerLost, "unavailable: " + std::string(cause.error().message()));
  }
  if (sink_ && now >= serve_at_ && !awaits_peers() && !forgetting) return {};
  return fail(Errc::kPeerLost, "unavailable: the key's node is starting");
}

bool DurableMember::handle(Caller& caller, const RpcMessage& message) {
  if (const auto request = message.as<CompareFolderRequest>(); request && peer_check_) {
    peer_check_->answer(Responder(caller, message), *request);
    return true;
  }
  // It serves only while it knows of no loss.
  const auto amendment = message.as<AmendRequest>();
  if (amendment && amendment->change == ConfigChange::kAcceptLoss) {
    Responder(caller, message).reply(NoFields());
    return true;
  }
  return StandaloneMember::handle(caller, message);
}

void DurableMember::advance() {
  const Time now = worker().now();
  sink_->advance(now);
  if (peer_check_) {
    peer_check_->advance(now, journal().synced_position());
    // If it has not served, the start fails with this error.
    if (has_served_ && !peer_check_->verdict() && !std::exchange(reported_stale_, true)) {
      rocketnet::log(rocketnet::LogLevel::kError, peer_check_->verdict().error().message());
    }
    if (leave_peers_at_ == Time::max() && journal().closed()) {
      leave_peers_at_ = now + std::chrono::seconds(1);
    }
  }
  has_served_ = has_served_ || check_serving(now).has_value();
  StandaloneMember::advance();
}

Duration DurableMember::time_to_next_deadline() {
  const Time now = worker().now();
  Time due = sink_->next_deadline();
  if (peer_check_) due = std::min(due, peer_check_->next_deadline());
  if (now < serve_at_) due = std::min(due, serve_at_);
  return due <= now ? Duration() : std::min(due - now, StandaloneMember::time_to_next_deadline());
}

bool DurableMember::starting() const {
  return check_current() && (worker().now() < serve_at_ || awaits_peers());
}

// A restart would not help a node whose disk is full, and it still serves reads.
Result<void> DurableMember::check_health() const {
  const Result<void>& disk = journal().status();
  return disk || storage::is_disk_full(disk.error()) ? check_current() : disk;
}

Result<void> DurableMember::check_ready() const {
  return check_serving(worker().now())
      .and_then([this] { return journal().status(); })
      .and_then([this] { return peer_check_ ? peer_check_->check_agreement() : Result<void>(); });
}

// With a log there is nothing to wait for. Without one, it stays until a snapshot has succeeded.
Result<void> DurableMember::drain() {
  if (!snapshots_only_) return {};
  sink_->stop_admitting();
  if (journal().synced() >= journal().acknowledged()) return {};
  if (!journal().snapshot_pending()) journal().request_snapshot();
  journal().hurry_snapshot();
  if (const Result<void>& status = journal().status(); !status) {
    return fail(Errc::kWouldBlock, status.error().message());
  }
  return fail(Errc::kWouldBlock, "it is writing its last snapshot");
}

Duration DurableMember::begin_stop() {
  constexpr std::uint64_t kSlowDiskBytesPerSecond = 4 * kMiB;
  sink_->stop_admitting();
  journal().close();
  if (peer_check_) peer_check_->hurry();
  advance();
  return std::chrono::seconds(60 + shard().index().entry_bytes() / kSlowDiskBytesPerSecond);
}

bool DurableMember::has_stopped() const {
  return journal().closed() &&
         (!peer_check_ || peer_check_->settled() || worker().now() >= leave_peers_at_);
}

Result<void> DurableMember::stop_outcome() const { return journal().close_outcome(); }

}  // namespace nessie::internal
