#include "durability/lineage.h"

#include <algorithm>

#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

/// The runs follow, and then a `PeerRow` for each peer.
struct LineageHead {
  std::int64_t horizon_ms;
  std::uint64_t runs;
};

struct PeerRow {
  std::uint64_t shard;
  RunMark mark;
};

}  // namespace

bool Lineage::covers(const RunMark& mark) const {
  if (mark.run == 0 || mark.started_ms < horizon_ms) return true;
  const auto found = std::ranges::find(runs, mark.run, &RunMark::run);
  if (found == runs.end()) return false;
  return found->position.segment == 0 || found->position >= mark.position;
}

void Lineage::add_run(std::uint64_t run, std::int64_t started_ms) {
  if (runs.size() == kMaxRuns) {
    horizon_ms = std::max(horizon_ms, runs.front().started_ms + 1);
    runs.erase(runs.begin());
  }
  runs.push_back({run, started_ms});
}

std::string encode_lineage(const Lineage& lineage) {
  std::string text(text_of(encode(LineageHead{lineage.horizon_ms, lineage.runs.size()})));
  for (const RunMark& run : lineage.runs) text.append(text_of(encode(run)));
  for (const auto& [shard, mark] : lineage.peers)
    text.append(text_of(encode(PeerRow{shard, mark})));
  return text;
}

std::optional<Lineage> decode_lineage(Bytes bytes) {
  const auto head = take<LineageHead>(bytes);
  if (!head || head->runs > Lineage::kMaxRuns) return std::nullopt;
  Lineage lineage{.runs = {}, .horizon_ms = head->horizon_ms, .peers = {}};
  while (lineage.runs.size() < head->runs) {
    const auto run = take<RunMark>(bytes);
    if (!run || run->started_ms == INT64_MAX) return std::nullopt;
    lineage.runs.push_back(*run);
  }
  while (const auto row = take<PeerRow>(bytes)) lineage.peers[row->shard] = row->mark;
  return bytes.empty() ? std::optional(std::move(lineage)) : std::nullopt;
}

Result<Lineage> read_lineage(const storage::Folder& folder) {
  const Result<std::vector<std::string>> names = folder.list();
  if (!names) return fail(names.error());
  if (std::ranges::find(*names, kLineageFile) == names->end()) return Lineage();
  const Result<std::string> text = folder.read_document(kLineageFile, kLineageContent);
  if (!text) return fail(text.error());
  if (std::optional<Lineage> lineage = decode_lineage(bytes_of(*text))) return std::move(*lineage);
  return fail(storage::damaged(rocketnet::quote(folder.path_of(kLineageFile)),
                               sizeof(storage::FileHeader), "it is no list of runs"));
}

}  // namespace nessie::internal
