#pragma once

#include <functional>
#include <memory>
#include <string>

#include "client/engine_pool.h"
#include "client/table_runner.h"

namespace nessie::internal {

/// `Bounds` with texts of its own, which a scan narrows as it goes.
class OwnedBounds {
 public:
  /// The keys of `keys`, with each bound within `kMaxBoundBytes`.
  void assign(const KeyRange& keys);
  /// Leaves what follows `boundary`, in the order of the scan.
  void pass(std::string_view boundary, bool reverse);

  [[nodiscard]] Bounds view() const {
    return {from_, has_to_ ? std::optional<std::string_view>(to_) : std::nullopt};
  }

 private:
  std::string from_;
  std::string to_;
  bool has_to_ = false;
};

/// What stands behind a `Cursor`: where it has got to, and its page. Between pages it is tied to no
/// engine. A transaction's cursor derives from it.
class TableScan : public MultiKeyWork {
 public:
  /// One that is open, with the memory of this thread's last if there was one.
  [[nodiscard]] static std::unique_ptr<TableScan> make(EnginePool* engines, std::string_view table,
                                                       const KeyRange& keys,
                                                       const RangeOptions& options);
  /// Destroys it, or keeps it for `make`.
  static void recycle(std::unique_ptr<TableScan> scan);

  /// Without `engines`, only `start` can read.
  void open(EnginePool* engines, std::string_view table, const KeyRange& keys,
            const RangeOptions& options);

  /// As `Cursor::next_page`.
  [[nodiscard]] virtual Cursor::Page next_page();
  /// As `Session::start`, which has checked that the engine has room.
  [[nodiscard]] virtual Result<void> start(Engine& engine, std::function<void(Cursor::Page)> done);

 protected:
  /// Whether the range or the limit has been reached.
  [[nodiscard]] bool finished() const { return left_ == 0; }
  [[nodiscard]] PageQuery next_query() const;
  /// Moves past `page`, of whose entries the caller gets `given`.
  void advance(const TablePage& page, std::size_t given);
  /// Reads into `page_` until that has entries, or the scan is finished.
  Task<Cursor::Page> read(Context& context, TableRunner& runner);

  EnginePool* engines_ = nullptr;
  TablePage page_;

 private:
  void list_keys(std::vector<KeyUse>& /*uses*/) override {}
  Task<> run(Engine& engine, OperationRunner& runner) override;
  void finish(Engine& engine) override;

  std::string table_;
  OwnedBounds bounds_;
  RangeOptions options_;
  std::size_t left_ = 0;
  std::size_t page_entries_ = 0;
  std::function<void(Cursor::Page)> done_;
  Cursor::Page outcome_;
  bool busy_ = false;
};

/// Runs the task that `start` makes from a `Context` and a `TableRunner`, on one of the engines.
template <class Start>
auto await_table_task(EnginePool& engines, Start start) {
  using Answer =
      decltype(start(std::declval<Context&>(), std::declval<TableRunner&>()).await_resume());
  if (engines.inherited()) [[unlikely]] {
    return Answer(fail(used_after_fork()));
  }
  const auto engine = engines.take();
  return engine->await_and_poll(start(engine->context(), engine->own_runner().tables()));
}

}  // namespace nessie::internal
