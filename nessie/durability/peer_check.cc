#include "durability/peer_check.h"

#include <algorithm>

#include "base/thread.h"
#include "client/shard_map_cache.h"
#include "rocketnet/log.h"
#include "rpc/redialer.h"

namespace nessie::internal {
namespace {

constexpr Duration kPeerAnswerTimeout = std::chrono::seconds(2);
constexpr Duration kTellPeersEvery = std::chrono::milliseconds(500);
constexpr Duration kSaveMarksEvery = std::chrono::seconds(5);

}  // namespace

Result<std::unique_ptr<PeerCheck>> PeerCheck::open(rocketnet::Worker& worker,
                                                   const storage::Folder& folder,
                                                   const Description& own,
                                                   const NodeOptions& options,
                                                   storage::LogPosition position) {
  Result<Lineage> lineage = read_lineage(folder);
  if (!lineage) return fail(lineage.error());
  // Each start moves the journal on, so where the last run ended must be noted before that.
  if (!lineage->runs.empty() && lineage->runs.back().position.segment == 0) {
    lineage->runs.back().position = position;
    const Result<void> noted =
        folder.write_document(kLineageFile, kLineageContent, encode_lineage(*lineage));
    if (!noted && !storage::is_disk_full(noted.error())) return fail(noted.error());
  }
  return rocketnet::internal::catch_errors([&] {
    return std::unique_ptr<PeerCheck>(
        new PeerCheck(worker, folder, own, options, std::move(*lineage)));
  });
}

PeerCheck::PeerCheck(rocketnet::Worker& worker, storage::Folder folder, const Description& own,
                     const NodeOptions& options, Lineage lineage)
    : worker_(worker),
      folder_(std::move(folder)),
      shard_map_(own.shard_map),
      shard_(own.info.number),
      connect_options_(node_connect_options(options.network)),
      lineage_(std::move(lineage)),
      mark_{.run = worker.random_seed() | 1, .started_ms = wall_clock_ms()},
      thread_(worker, "nessie-peers") {
  if (options.cluster.accept_loss) lineage_.horizon_ms = mark_.started_ms;
  mark_.started_ms = std::max(mark_.started_ms, lineage_.horizon_ms);
  const unsigned per_node = shard_map_.shards_per_node;
  for (unsigned shard = shard_ % per_node; shard < shard_map_.shards; shard += per_node) {
    if (shard != shard_) peers_.push_back({.shard = shard});
  }
  unasked_ = peers_.size();
}

PeerCheck::~PeerCheck() {
  for (const Peer& peer : peers_) {
    if (peer.client) peer.client->close(Error(Errc::kClosed, "the node has ended"));
  }
  scheduler_.cancel_all();
}

Result<void> PeerCheck::check_agreement() const {
  for (const Peer& peer : peers_) {
    if (peer.disagreement) return fail(*peer.disagreement);
  }
  return {};
}

void PeerCheck::answer(const Responder& responder, const CompareFolderRequest& request) {
  if (request.shard >= shard_map_.shards) {
    return responder.refuse(Error(Errc::kProtocol, "the nodes disagree on --peers or --threads"));
  }
  RunMark& known = lineage_.peers[request.shard];
  responder.reply(known);
  if (request.mark.run == 0 || request.mark == known) return;
  const bool urgent = hurried_ || request.mark.run != known.run;
  save_at_ = std::min(save_at_, worker_.now() + (urgent ? Duration() : kSaveMarksEvery));
  known = request.mark;
}

void PeerCheck::advance(Time now, storage::LogPosition synced) {
  if (std::exchange(mark_.position, synced) != synced && hurried_) scheduler_.notify(this);
  scheduler_.time_passed();
  if (!std::exchange(started_, true)) {
    for (Peer& peer : peers_) scheduler_.spawn(follow_for_ever(peer));
  }
  if (now >= expire_at_) {
    expire_at_ = now + kTellPeersEvery;
    for (const Peer& peer : peers_) {
      if (peer.client) peer.client->expire_calls(now);
    }
  }
  scheduler_.wake_sleepers();
  while (scheduler_.run_ready()) continue;
  // A start that is refused leaves no run, so that no number of them can push the others out.
  if (!asking() && verdict_ && !std::exchange(listed_, true)) {
    lineage_.add_run(mark_.run, mark_.started_ms);
    save_at_ = now;
  }
  save(now);
}

Time PeerCheck::next_deadline() const {
  if (scheduler_.has_ready()) return {};
  return std::min(
      {expire_at_, scheduler_.next_wakeup(), thread_.busy() ? thread_.due() : save_at_});
}

void PeerCheck::save(Time now) {
  if (thread_.collect()) {
    if (!save_outcome_) save_at_ = std::min(save_at_, now + kSaveMarksEvery);
    if (save_outcome_ && saving_run_ && !std::exchange(saved_, true)) scheduler_.notify(this);
  }
  if (thread_.busy() || now < save_at_) return;
  save_at_ = Time::max();
  saving_run_ = listed_;
  thread_.start([this, text = encode_lineage(lineage_)] {
    save_outcome_ = folder_.write_document(kLineageFile, kLineageContent, text);
  });
}

void PeerCheck::hurry() {
  hurried_ = true;
  if (save_at_ != Time::max()) save_at_ = {};
  scheduler_.notify(this);
}

bool PeerCheck::settled() const {
  const auto behind = [this](const Peer& peer) {
    return peer.client && peer.client->open() && verdict_ && peer.told != mark_;
  };
  return !thread_.busy() && save_at_ == Time::max() && std::ranges::none_of(peers_, behind);
}

Task<> PeerCheck::follow_for_ever(Peer& peer) {
  WaitGroup timer(scheduler_, Time::max());
  while (verdict_) {
    const Result<void> outcome = co_await ask(peer);
    note_outcome(peer, outcome);
    if (outcome) co_await tell_while_connected(peer);
    peer.client.reset();
    co_await timer.sleep(kTellPeersEvery);
  }
  if (!std::exchange(peer.asked, true)) --unasked_;
}

Task<Result<void>> PeerCheck::ask(Peer& peer) {
  WaitGroup group(scheduler_, scheduler_.now() + kPeerAnswerTimeout);
  const std::string address = shard_map_.address_of(peer.shard);
  Result<rocketnet::Connection> connection =
      co_await connect_within(group, worker_, address, connect_options_);
  if (!connection) co_return fail(connection.error());
  peer.client = std::make_unique<RpcClient>(std::move(*connection), kNessieRpc);
  peer.told = {};

  const DescribeRequest describe{.shard = peer.shard};
  const Result<Description> theirs = co_await request_description(*peer.client, group, describe);
  if (!theirs) co_return fail(theirs.error());
  const Result<void> agreed = compare_settings(peer, *theirs);
  if (!agreed) co_return agreed;

  const CompareFolderRequest request{.shard = shard_};
  const Result<RunMark> remembered = co_await peer.client->call(group, request);
  if (!remembered) co_return fail(remembered.error());
  if (!verdict_ || lineage_.covers(*remembered)) co_return Result<void>();
  verdict_ =
      fail(Errc::kLost,
           rocketnet::quote(folder_.path()) + " lacks writes that " + address +
               " knows this node to have had: it is empty, an old copy or another store's; "
               "put the right folder back, or start once with --accept-loss to go on from it");
  co_return verdict_;
}

Task<> PeerCheck::tell_while_connected(Peer& peer) {
  WaitGroup timer(scheduler_, Time::max());
  while (peer.client->open() && verdict_) {
    if (!saved_ || peer.told == mark_) {
      co_await timer.sleep(kTellPeersEvery, this);
      continue;
    }
    WaitGroup group(scheduler_, scheduler_.now() + kPeerAnswerTimeout);
    const CompareFolderRequest request{shard_, mark_};
    const Result<RunMark> answered = co_await peer.client->call(group, request);
    if (!answered) co_return;
    peer.told = request.mark;
    if (!hurried_) co_await timer.sleep(kTellPeersEvery, this);
  }
}

Result<void> PeerCheck::compare_settings(const Peer& peer, const Description& theirs) const {
  const ShardMap& other = theirs.shard_map;
  const std::string address = shard_map_.address_of(peer.shard);
  if (shard_map_.same_store(other) && theirs.info.number == peer.shard) return {};
  if (other.write_policy != shard_map_.write_policy) {
    return fail(Errc::kProtocol,
                address + " has no --data-dir, and this node has; give every node one, or none");
  }
  if (!other.divides_nodes_like(shard_map_)) return fail(unequal_shards(address));
  return fail(Errc::kProtocol, address + " has another --store or other --peers than this node; " +
                                   "give every node the same, in the same order");
}

void PeerCheck::note_outcome(Peer& peer, const Result<void>& outcome) {
  if (!std::exchange(peer.asked, true)) --unasked_;
  const bool disagrees = !outcome && (outcome.error().code() == Errc::kProtocol ||
                                      outcome.error().code() == Errc::kDenied);
  const bool speaks_for_node = shard_ % shard_map_.shards_per_node == 0;
  if (disagrees && !peer.disagreement && speaks_for_node) {
    rocketnet::log(rocketnet::LogLevel::kError, outcome.error().message());
  }
  peer.disagreement = disagrees ? std::optional(outcome.error()) : std::nullopt;
}

}  // namespace nessie::internal
