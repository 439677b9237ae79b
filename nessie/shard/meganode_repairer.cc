#include "shard/meganode_repairer.h"

#include <algorithm>

#include "rocketnet/log.h"
#include "shard/coverage.h"
#include "shard/tree_cursor.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kMaxWaitingRepairs = 4096;
constexpr unsigned kMaxListedMeganodes = 2048;
constexpr std::size_t kMaxMeganodeListBytes = 128 * kKiB;
constexpr Duration kListMeganodesTimeout = std::chrono::seconds(1);

Error table_record_lost() {
  return {Errc::kLost,
          "the table may be lost: a node failed with keys that their scheme did not protect "
          "enough; run `nessie accept-loss` to let what is gone read as empty"};
}

/// For a client, which is to ask again unless the cause will last.
Error repair_failed(const Error& cause) {
  const Errc code = cause.code();
  if (code == Errc::kExists || code == Errc::kTimeout || code == Errc::kAborted) {
    return table_is_changing();
  }
  return cause;
}

}  // namespace

void MeganodeRepairer::list(const Responder& responder, const ListMeganodesRequest& request) {
  HashIndex& index = context_.parts.index;
  const std::string low = request.first != 0 ? meganode_record_key(request.first)
                                             : table_key_prefix(TableKeyKind::kMeganode);
  const std::string high = end_of_prefix(table_key_prefix(TableKeyKind::kMeganode));
  // No meganode has the id 0, so only a wiped home is unsure about it.
  const bool wiped = context_.parts.ownership.may_have_lost(index.hash_of(meganode_record_key(0)));
  ListMeganodesRequest::Reply reply{.wiped = wiped ? 1U : 0U};
  std::string list;
  bool restored = true;
  unsigned seen = 0;
  for (TreeCursor at(index, low, high); at.valid(); at.next()) {
    if (table_key_kind(at.key()) != TableKeyKind::kMeganode) continue;
    const MeganodeId id = meganode_of(at.key());
    if (++seen > kMaxListedMeganodes || list.size() > kMaxMeganodeListBytes) {
      reply.next = id;
      reply.more = 1;
      break;
    }
    const Item& item = index.item(at.item());
    RecordStatus status = context_.status_of(at.item());
    restored = restored && item.state != Item::State::kUnrestored;
    if (!restored || item.state == Item::State::kLost) continue;
    const std::string_view value = text_of(index.value(item.place));
    const Result<MeganodeRecord> record = MeganodeRecord::decode(value);
    if (!record || context_.shard_of(table_record_key(record->table)) != request.table_shard) {
      continue;
    }
    if (item.busy) status.state = RecordStatus::State::kBusy;
    list.append(text_of(encode(ListedMeganode{id, status, value.size()}))).append(value);
  }
  if (!restored) return responder.refuse(table_is_changing());
  if (!responder.has_room_for(list.size())) return responder.refuse(buffers_full());
  responder.reply(reply, bytes_of(list));
}

RecordStatus MeganodeRepairer::status_of_table(std::string_view name) {
  const HashIndex& index = context_.parts.index;
  const std::string key = table_record_key(name);
  const std::uint64_t hash = index.hash_of(key);
  const ItemId id = index.find(key, hash);
  if (id != kNoItem || !context_.parts.ownership.may_have_lost(hash)) return context_.status_of(id);
  return {.state = RecordStatus::State::kUnknown};
}

std::vector<std::string> MeganodeRepairer::tables_with(Item::State state) const {
  const HashIndex& index = context_.parts.index;
  const std::string low = table_key_prefix(TableKeyKind::kTable);
  const std::string high = end_of_prefix(low);
  std::vector<std::string> names;
  for (TreeCursor at(index, low, high); at.valid(); at.next()) {
    if (index.item(at.item()).state == state && at.key().starts_with(low)) {
      names.emplace_back(at.key().substr(low.size()));
    }
  }
  return names;
}

bool MeganodeRepairer::needs_search(const RepairTablesRequest& request, std::string_view table) {
  using enum RecordStatus::State;
  if (table.empty()) {
    return !has_searched() ||
           (request.accept_loss != 0 && !tables_with(Item::State::kLost).empty());
  }
  const RecordStatus::State state = status_of_table(table).state;
  return state == kLost || (!has_searched() && (state == kAbsent || state == kUnknown));
}

Result<void> MeganodeRepairer::verdict_on(std::string_view table) {
  using enum RecordStatus::State;
  if (Result<void> serving = context_.check_serving(); !serving || table.empty()) return serving;
  const RecordStatus::State state = status_of_table(table).state;
  if (state == kLost || state == kUnknown) return fail(table_record_lost());
  return {};
}

bool MeganodeRepairer::may_create_tables() {
  search_wanted_ = search_wanted_ || !has_searched();
  return has_searched();
}

void MeganodeRepairer::repair(Responder responder, const RepairTablesRequest& request,
                              std::string_view table) {
  if (table.size() > kMaxTableNameBytes) return responder.refuse(bad_table_name());
  if (!table.empty() && context_.shard_of(table_record_key(table)) != context_.own_shard()) {
    return responder.refuse(
        Error(Errc::kInvalidArgument, "the table's record is not this shard's"));
  }
  if (request.meganode == 0 && !needs_search(request, table)) {
    const Result<void> verdict = verdict_on(table);
    return verdict ? responder.reply(NoFields{}) : responder.refuse(verdict.error());
  }
  if (waiting_.size() >= kMaxWaitingRepairs) return responder.refuse(buffers_full());
  waiting_.push_back({std::move(responder), request, std::string(table)});
}

// All who have asked meanwhile share one search, and one look at each meganode.
Task<> MeganodeRepairer::serve() {
  const std::vector<Asked> batch = std::exchange(waiting_, {});
  bool searches = std::exchange(search_wanted_, false) && !has_searched();
  Search search;
  std::vector<bool> needs;
  for (const Asked& asked : batch) {
    needs.push_back(needs_search(asked.request, asked.table));
    searches = searches || needs.back();
    search.accept_loss = search.accept_loss || asked.request.accept_loss != 0;
  }
  Result<void> searched;
  if (searches) searched = co_await search_and_rebuild(std::move(search));

  std::map<std::pair<std::string_view, MeganodeId>, Result<void>> mended;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Asked& asked = batch[i];
    Result<void> outcome = needs[i] && !searched ? searched : verdict_on(asked.table);
    if (outcome && asked.request.meganode != 0) {
      const auto entry = mended.try_emplace({asked.table, asked.request.meganode});
      if (entry.second) {
        Task<Result<void>> mending = mend_meganode(asked.table, asked.request.meganode);
        const Result<void> done = co_await std::move(mending);
        entry.first->second = done;
      }
      outcome = entry.first->second;
    }
    outcome ? asked.responder.reply(NoFields{})
            : asked.responder.refuse(repair_failed(outcome.error()));
  }
}

// Mostly the caller has only read the two records at different moments of a transfer. The
// transaction's conditions then fail.
Task<Result<void>> MeganodeRepairer::mend_meganode(std::string name, MeganodeId id) {
  using enum RecordStatus::State;
  const std::string table_key = table_record_key(name);
  const ShardAnswer own = context_.look_up(table_key);
  if (own.record.state != kLive) co_return Result<void>();
  const Result<TableRecord> table = TableRecord::decode(own.value);
  if (!table) co_return fail(table.error());
  const std::optional<std::size_t> position = position_in(*table, id);
  if (!position) co_return Result<void>();
  const std::string wanted = record_at(name, *table, *position).encode();

  const std::string key = meganode_record_key(id);
  const Result<ShardAnswer> found = co_await context_.ask_for_record(key);
  if (!found) co_return fail(found.error());
  const RecordStatus::State state = found->record.state;
  if (state == kBusy || (state == kLive && found->value == wanted)) co_return Result<void>();

  std::string steps;
  MeganodeContext::expect_record(steps, table_key, own.record.expected);
  if (state == kLive || state == kAbsent) {
    MeganodeContext::expect_record(steps, key, found->record.expected);
  }
  Result<void> outcome = co_await context_.transact(steps);
  if (outcome && state == kUnknown) co_return fail(range_lost());
  if (outcome && state != kLost) {
    // If a shard has gone back to an older state, the keys may be intact in other meganodes.
    Search search;
    search.doubted.emplace(name, own);
    outcome = co_await search_and_rebuild(std::move(search));
  }
  if (outcome && state != kLive) {
    steps.clear();
    MeganodeContext::expect_record(steps, table_key, own.record.expected);
    context_.put_record(steps, key, wanted, own.record.scheme, found->record.expected);
    outcome = co_await context_.transact(steps);
  }
  if (!outcome && outcome.error().code() == Errc::kExists) co_return Result<void>();
  co_return outcome;
}

// A transfer may have been prepared here before the loss. Its coordinator, which is its lowest
// shard, holds a record until all the others do. So asking in order misses no meganode.
Task<Result<void>> MeganodeRepairer::search_and_rebuild(Search search) {
  if (search.accept_loss) {
    for (std::string& name : tables_with(Item::State::kLost))
      search.tables.try_emplace(std::move(name));
  }
  if (doubts_all_ && !searched_) {
    for (const std::string& name : tables_with(Item::State::kLive)) {
      search.doubted.emplace(name, context_.look_up(table_record_key(name)));
    }
  }
  for (unsigned shard = 0; shard < context_.shards; ++shard) {
    const Result<void> listed = co_await search_shard(shard, search);
    if (!listed) co_return listed;
  }
  for (auto& table : search.tables) {
    if (Result<void> serving = context_.check_serving(); !serving) co_return serving;
    const std::size_t survivors = table.second.size();
    const std::string steps = plan_rebuild(table.first, std::move(table.second), search);
    if (steps.empty()) continue;
    const Result<void> rebuilt = co_await context_.transact(steps);
    if (!rebuilt) co_return rebuilt;
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   "the record of the table " + rocketnet::quote(table.first) +
                       " was lost, and has been rebuilt from the " + std::to_string(survivors) +
                       " meganodes that survive");
  }
  const Result<void> serving = context_.check_serving();
  searched_ = searched_ || serving.has_value();
  co_return serving;
}

Task<Result<void>> MeganodeRepairer::search_shard(unsigned shard, Search& search) {
  ListMeganodesRequest request{.table_shard = context_.own_shard()};
  for (std::string list;; list.clear()) {
    const Result<ListMeganodesRequest::Reply> reply =
        co_await context_.parts.transactions.call(shard, request, kListMeganodesTimeout, {}, &list);
    if (!reply && !context_.parts.transactions.is_gone(shard)) co_return fail(reply.error());
    // The gaps go to a wiped home, where they answer kLost until the loss is accepted.
    if ((!reply || reply->wiped != 0) && search.wiped_shard != context_.own_shard()) {
      search.wiped_shard = shard;
    }
    if (!reply) co_return Result<void>();
    const Result<void> noted = note_survivors(bytes_of(list), search);
    if (!noted || reply->more == 0) co_return noted;
    if (request.first != 0 &&
        meganode_record_key(reply->next) <= meganode_record_key(request.first)) {
      co_return fail(other_version());
    }
    request.first = reply->next;
  }
}

Result<void> MeganodeRepairer::note_survivors(Bytes list, Search& search) {
  using enum RecordStatus::State;
  while (const std::optional<ListedMeganode> listed = take<ListedMeganode>(list)) {
    if (listed->value_bytes > list.size()) return fail(other_version());
    const Result<MeganodeRecord> record =
        MeganodeRecord::decode(text_of(list.first(listed->value_bytes)));
    if (!record) return fail(record.error());
    list = list.subspan(listed->value_bytes);
    const RecordStatus::State state = status_of_table(record->table).state;
    if ((state == kLive || state == kBusy) && !search.doubted.contains(record->table)) continue;
    if (listed->status.state != kLive) return fail(table_is_changing());
    Survivor survivor{listed->id, listed->status, std::string(record->low), std::nullopt};
    if (record->high) survivor.high = *record->high;
    search.tables[std::string(record->table)].push_back(std::move(survivor));
  }
  return {};
}

/// One that cannot be decoded may be of a later format, and is left alone.
bool MeganodeRepairer::lists_all(std::string_view record, const std::vector<Survivor>& survivors) {
  const Result<TableRecord> table = TableRecord::decode(record);
  return !table || std::ranges::all_of(survivors, [&table](const Survivor& survivor) {
    const std::size_t position = table->find(survivor.low);
    const TableRecord::Meganode& listed = table->meganodes[position];
    return listed.id == survivor.id && listed.low == survivor.low &&
           table->high_of(position) == survivor.high;
  });
}

/// The steps that give the table a record with those meganodes, and new ids for the gaps between
/// them. Empty if the table is to stay as it is.
std::string MeganodeRepairer::plan_rebuild(std::string_view name, std::vector<Survivor> survivors,
                                           const Search& search) {
  using enum RecordStatus::State;
  const auto doubted = search.doubted.find(name);
  const bool in_doubt = doubted != search.doubted.end();
  const RecordStatus status = in_doubt ? doubted->second.record : status_of_table(name);
  std::string steps;
  if (in_doubt ? lists_all(doubted->second.value, survivors)
               : status.state == kLive || status.state == kBusy) {
    return steps;
  }
  if (survivors.empty()) {
    if (status.state != kLost) return steps;
    MeganodeContext::expect_record(steps, table_record_key(name), status.expected,
                                   StepHead::Action::kErase);
    return steps;
  }

  // Survivors overlap only if a shard has gone back. Each then ends where the next begins.
  std::ranges::stable_sort(survivors, {}, &Survivor::low);
  TableRecord table;
  std::optional<std::string> covered = "";
  const auto fill_gap = [&] {
    table.meganodes.push_back(
        {context_.draw_id_on(search.wiped_shard.value_or(context_.own_shard())), *covered});
  };
  for (const Survivor& survivor : survivors) {
    if (!table.meganodes.empty() && table.meganodes.back().low == survivor.low) continue;
    if (covered && *covered < survivor.low) fill_gap();
    table.meganodes.push_back({survivor.id, survivor.low});
    covered = survivor.high;
  }
  if (covered) fill_gap();
  const bool would_hide_loss = status.state == kLost && !search.wiped_shard &&
                               !search.accept_loss && table.meganodes.size() > survivors.size();
  if (would_hide_loss) return steps;

  // Rewriting the survivors keeps a copy of this transaction that comes late from having effect.
  const SchemeCode scheme = survivors.front().status.scheme;
  for (const Survivor& survivor : survivors) {
    const std::string key = meganode_record_key(survivor.id);
    const std::size_t position = table.find(survivor.low);
    if (table.meganodes[position].id == survivor.id) {
      context_.put_record(steps, key, record_at(name, table, position).encode(),
                          survivor.status.scheme, survivor.status.expected);
    } else {
      MeganodeContext::expect_record(steps, key, survivor.status.expected,
                                     StepHead::Action::kErase);
    }
  }
  std::optional<Version> expected;
  if (status.expected != kNoVersion) expected = status.expected;
  context_.put_record(steps, table_record_key(name), table.encode(), scheme, expected);
  return steps;
}

}  // namespace nessie::internal
