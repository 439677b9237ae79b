#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shard/meganode_context.h"

namespace nessie::internal {

/// Mends the tables whose records belong on this shard, after a loss here or elsewhere. It acts
/// only when asked: see `RepairTablesRequest`. It belongs to the shard's thread.
class MeganodeRepairer {
 public:
  /// `context` must outlive it.
  explicit MeganodeRepairer(MeganodeContext& context) : context_(context) {}

  /// Replies now or later.
  void repair(Responder responder, const RepairTablesRequest& request, std::string_view table);
  /// Another home's request, which it answers at once.
  void list(const Responder& responder, const ListMeganodesRequest& request);

  /// Whether it is sure that no meganode survives of a table whose record is absent here. If not,
  /// it sets out to make sure.
  [[nodiscard]] bool may_create_tables();

  /// The shard may have gone back to an older state, whose records leave meganodes out. It then
  /// searches without being asked.
  void doubt_all_records() { doubts_all_ = true; }
  void search_if_in_doubt(Time now) {
    if (!doubts_all_ || has_searched() || now < search_at_) return;
    search_wanted_ = context_.check_serving().has_value();
    search_at_ = now + std::chrono::milliseconds(100);
  }

  /// Starts on what has been asked, if it `has_work`. Never call it from a worker's handler.
  void start() { task_ = serve(); }
  [[nodiscard]] bool has_work() const {
    return task_.done() && (search_wanted_ || !waiting_.empty());
  }

 private:
  struct Asked {
    Responder responder;
    RepairTablesRequest request;
    std::string table;
  };
  struct Survivor {
    MeganodeId id = 0;
    RecordStatus status;
    std::string low;
    std::optional<std::string> high;
  };
  /// What all shards have of the tables that are to be rebuilt.
  struct Search {
    std::map<std::string, std::vector<Survivor>, std::less<>> tables;
    /// Tables that have a record, with that as it was before the search. Each is rebuilt if some
    /// survivor disagrees.
    std::map<std::string, ShardAnswer, std::less<>> doubted;
    std::optional<unsigned> wiped_shard;
    bool accept_loss = false;
  };

  [[nodiscard]] bool has_searched() const {
    return searched_ || context_.shards == 1 || !context_.parts.ownership.had_predecessor();
  }
  [[nodiscard]] RecordStatus status_of_table(std::string_view name);
  [[nodiscard]] std::vector<std::string> tables_with(Item::State state) const;
  [[nodiscard]] bool needs_search(const RepairTablesRequest& request, std::string_view table);
  [[nodiscard]] Result<void> verdict_on(std::string_view table);

  Task<> serve();
  Task<Result<void>> mend_meganode(std::string name, MeganodeId id);
  Task<Result<void>> search_and_rebuild(Search search);
  Task<Result<void>> search_shard(unsigned shard, Search& search);
  [[nodiscard]] Result<void> note_survivors(Bytes list, Search& search);
  [[nodiscard]] static bool lists_all(std::string_view record,
                                      const std::vector<Survivor>& survivors);
  [[nodiscard]] std::string plan_rebuild(std::string_view name, std::vector<Survivor> survivors,
                                         const Search& search);

  MeganodeContext& context_;
  bool searched_ = false;
  bool search_wanted_ = false;
  bool doubts_all_ = false;
  Time search_at_{};
  std::vector<Asked> waiting_;
  Task<> task_;
};

}  // namespace nessie::internal
