#include "replication/home/decoder.h"

#include <algorithm>
#include <bit>

namespace nessie::internal {
namespace {

constexpr Code::Members bit(unsigned member) { return Code::Members{1} << member; }
constexpr unsigned count_of(Code::Members set) { return static_cast<unsigned>(std::popcount(set)); }

}  // namespace

Decoder::Decoder(NodeContext& context, RolePeers& role_peers, Replicator& replicator,
                 SchemeCode scheme, std::uint16_t task_id)
    : context_(context),
      role_peers_(role_peers),
      replicator_(replicator),
      request_{scheme, task_id},
      code_(scheme_of(scheme).data, depth_of(scheme), context.config().data_nodes),
      members_(code_.s() + code_.m()) {}

Decoder::~Decoder() {
  for (Member& member : members_) context_.reply_buffers.recycle(std::move(member.reply));
  context_.reply_buffers.recycle(std::move(result_));
}

Task<std::optional<Bytes>> Decoder::run(std::span<const Range> ranges) {
  plan(ranges);
  std::vector<Task<>> fetches;
  for (unsigned shard = 0; shard < code_.s(); ++shard) {
    if (members_[shard].asked_bytes > 0) fetches.push_back(fetch_data(shard));
  }
  for (Task<>& started : fetches) {
    Task<> fetch = std::move(started);
    co_await std::move(fetch);
  }

  for (const Piece& piece : pieces_) split(piece);
  unsigned wanted = 0;
  for (const Segment& segment : segments_) wanted = std::max(wanted, count_of(segment.unknown));
  const bool fetched = co_await fetch_parities(wanted);
  for (unsigned shard = 0; shard < code_.s(); ++shard) {
    if (members_[shard].asked_bytes > 0) role_peers_[shard]->tell(UnpinNotice{request_});
  }
  if (!fetched) co_return std::nullopt;

  result_ = context_.reply_buffers.take();
  result_.resize(total_bytes_);
  const MutableBytes result = std::as_writable_bytes(std::span(result_));
  for (const Segment& segment : segments_) solve(segment, result);
  co_return result;
}

void Decoder::plan(std::span<const Range> ranges) {
  for (Range rest : ranges) {
    while (rest.bytes > 0) {
      Piece piece{{rest.offset, code_.within_chunk(rest.offset, rest.bytes)}, total_bytes_, {}};
      const std::uint64_t covered_at = code_.parity_offset({context_.role, rest.offset});
      for (unsigned column = 0; column < code_.k(); ++column) {
        const Code::Spot spot = code_.data_spot(covered_at, column);
        if (spot.member == context_.role) continue;
        Member& member = members_[spot.member];
        member.request.append(text_of(encode(Range{spot.offset, piece.range.bytes})));
        piece.peers.emplace_back(spot.member, member.asked_bytes);
        member.asked_bytes += piece.range.bytes;
      }
      total_bytes_ += piece.range.bytes;
      rest = {piece.range.end(), rest.bytes - piece.range.bytes};
      pieces_.push_back(std::move(piece));
    }
  }
}

// A home that cannot help counts as knowing none of its bytes. The parities may then disagree on
// its last changes, which only makes the result fail its checksum.
Task<> Decoder::fetch_data(unsigned shard) {
  Member& member = members_[shard];
  member.log_position.shard = shard;
  Result<std::string> reply = co_await role_peers_[shard]->ask(request_, bytes_of(member.request));
  if (reply) member.reply = std::move(*reply);
  const Bytes all = bytes_of(member.reply);
  Bytes last = all.last(std::min(all.size(), sizeof(DataReply)));
  const auto tail = take<DataReply>(last);
  if (!tail ||
      all.size() != member.asked_bytes + tail->unknown_ranges * sizeof(Range) + sizeof *tail) {
    member.unknown = {{0, member.asked_bytes}};
    conclusive_ = false;
    co_return;
  }
  member.bytes = all.first(member.asked_bytes);
  member.log_position = tail->log_position;
  if (tail->restoring == 0) healthy_ |= bit(shard);
  Bytes rest = all.subspan(member.asked_bytes, tail->unknown_ranges * sizeof(Range));
  while (const auto range = take<Range>(rest)) member.unknown.push_back(*range);
}

void Decoder::split(const Piece& piece) {
  for (std::uint64_t done = 0; done < piece.range.bytes;) {
    Segment segment{&piece, {done, piece.range.bytes - done}, bit(context_.role)};
    for (const auto& [shard, at] : piece.peers) {
      const std::vector<Range>& unknown = members_[shard].unknown;
      const std::uint64_t here = at + done;
      const auto next = std::ranges::upper_bound(unknown, here, {}, &Range::end);
      if (next == unknown.end()) continue;
      const bool inside = next->offset <= here;
      if (inside) segment.unknown |= bit(shard);
      segment.range.bytes =
          std::min(segment.range.bytes, (inside ? next->end() : next->offset) - here);
    }
    done = segment.range.end();
    segments_.push_back(segment);
  }
}

Task<bool> Decoder::fetch_parities(unsigned wanted) {
  std::string log_positions(text_of(encode(LogPosition{.shard = context_.role})));
  for (const Member& member : members_) {
    if (member.asked_bytes > 0) log_positions.append(text_of(encode(member.log_position)));
  }
  const ParityRequest head{request_.scheme,
                           static_cast<std::uint16_t>(log_positions.size() / sizeof(LogPosition))};
  std::string request = std::move(log_positions);
  for (const Piece& piece : pieces_) {
    const std::uint64_t offset = code_.parity_offset({context_.role, piece.range.offset});
    request.append(text_of(encode(Range{offset, piece.range.bytes})));
  }

  // Each repair task starts at another parity, which spreads the load.
  for (unsigned tried = 0; tried < code_.m() && count_of(parities_) < wanted;) {
    std::vector<Task<bool>> fetches;
    for (; tried < code_.m() && count_of(parities_) + fetches.size() < wanted; ++tried) {
      const unsigned position = (request_.task_id + tried) % code_.m();
      if (replicator_.in_sync(position))
        fetches.push_back(fetch_parity(position, head, bytes_of(request)));
    }
    for (Task<bool>& started : fetches) {
      Task<bool> fetch = std::move(started);
      const bool settled = co_await std::move(fetch);
      conclusive_ = conclusive_ && settled;
    }
  }
  co_return conclusive_ || parities_ != 0;
}

/// Returns false if the parity did not help, but may do so later.
Task<bool> Decoder::fetch_parity(unsigned position, ParityRequest request, Bytes body) {
  constexpr int kMaxAttempts = 1000;
  Member& member = members_[code_.s() + position];
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    Result<std::string> reply = co_await replicator_.peer(position).ask(request, body);
    if (!reply && reply.error().code() == Errc::kWouldBlock) {
      co_await context_.pause(std::chrono::milliseconds(attempt == 0 ? 0 : 1));
      continue;
    }
    if (reply) member.reply = std::move(*reply);
    Bytes bytes = bytes_of(member.reply);
    const auto uncovered = take<Members>(bytes);
    // A home that has all its values is sending them to that parity now.
    if (uncovered && *uncovered != 0) co_return (*uncovered & ~healthy_) != 0;
    if (!uncovered || bytes.size() != total_bytes_) break;
    member.bytes = bytes;
    parities_ |= bit(code_.s() + position);
    co_return true;
  }
  co_return false;
}

// With more unknowns than parities, the first homes take theirs to be zeros, and the others solve
// for the rest. All then subtract what they got, which leaves the parities clean for new values.
void Decoder::solve(const Segment& segment, MutableBytes result) const {
  Members unknown = segment.unknown;
  while (count_of(unknown) > count_of(parities_)) unknown &= unknown - 1;
  if ((unknown & bit(context_.role)) == 0) return;

  const Piece& piece = *segment.piece;
  const Range& range = segment.range;
  Members lost = unknown;
  for (unsigned position = 0; position < code_.m(); ++position) lost |= bit(code_.s() + position);
  const Result<Code::Recipe> recipe = code_.recipe(
      {context_.role, piece.range.offset + range.offset}, range.bytes, lost & ~parities_);
  if (!recipe) return;
  for (const Code::Source& source : recipe->sources) {
    const unsigned number = source.spot.member;
    if (members_[number].bytes.empty()) continue;
    const auto peer =
        std::ranges::find(piece.peers, number, &std::pair<unsigned, std::size_t>::first);
    const std::size_t at = peer != piece.peers.end() ? peer->second : piece.at;
    Code::accumulate(result.subspan(piece.at + range.offset, range.bytes), source,
                     members_[number].bytes.subspan(at + range.offset, range.bytes));
  }
}

}  // namespace nessie::internal
