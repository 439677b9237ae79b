#include "nessie/ordered_stores.h"

#include <lmdb.h>

#include "messaging/redis_connection.h"

namespace rocket::bench {
namespace {

using rocketnet::must;

class NessieTable final : public OrderedDriver {
 public:
  explicit NessieTable(nessie::Table table) : table_(std::move(table)) {}

  std::string_view get(std::string_view key) override {
    return rocketnet::text_of(Bytes(room_).first(must(table_.get(key, room_)).bytes));
  }

  void scan(std::string_view from, std::string_view /*bound*/, std::size_t length,
            ScanCheck& check) override {
    for (const auto& entry : table_.range({.from = from}, {.limit = length})) {
      if (!entry) give_up(std::string(entry.error().message()));
      check.take(entry->key, entry->value);
    }
  }

  void put(std::string_view key, std::string_view value) override { must(table_.put(key, value)); }

  void load(std::span<const OrderedEntry> entries, bool sorted) override {
    if (sorted) {
      must(table_.load([&](nessie::TableEntry& next) {
        if (entries.empty()) return false;
        next = {entries.front().key.text(), entries.front().value};
        entries = entries.subspan(1);
        return true;
      }));
      return;
    }
    std::vector<nessie::Operation> puts;
    for (const OrderedEntry& entry : entries) {
      puts.push_back(nessie::Operation::put(entry.key.text(), entry.value));
    }
    table_.run(puts);
    for (const nessie::Operation& done : puts) must(done.result);
  }

 private:
  nessie::Table table_;
  std::array<std::byte, kMaxOrderedValueBytes> room_{};
};

/// Each member is a key and then its value, and all have one score, so they are in the keys' order.
class SortedSet final : public OrderedDriver {
 public:
  SortedSet(const std::string& place, std::string name)
      : redis_("tcp://" + place), name_(std::move(name)) {}

  std::string_view get(std::string_view key) override {
    read(key, 1);
    if (reply_->elements != 1 || !member(0).starts_with(key)) give_up("a key is missing");
    return member(0).substr(key.size());
  }

  void scan(std::string_view from, std::string_view /*bound*/, std::size_t length,
            ScanCheck& check) override {
    read(from, length);
    for (std::size_t i = 0; i < reply_->elements; ++i) {
      const std::size_t key_bytes = OrderedKey::size_at(OrderedKey::position_of(member(i)));
      check.take(member(i).substr(0, key_bytes), member(i).substr(key_bytes));
    }
  }

  void put(std::string_view key, std::string_view value) override {
    redis_.append({"ZADD", name_, "0", text_.assign(key).append(value)});
    redis_.send();
    redis_.reply();
  }

  void load(std::span<const OrderedEntry> entries, bool /*sorted*/) override {
    for (const OrderedEntry& entry : entries) {
      redis_.append({"ZADD", name_, "0", text_.assign(entry.key.text()).append(entry.value)});
    }
    redis_.send();
    for (std::size_t i = 0; i < entries.size(); ++i) redis_.reply();
  }

 private:
  void read(std::string_view from, std::size_t length) {
    redis_.append({"ZRANGEBYLEX", name_, text_.assign("[").append(from), "+", "LIMIT", "0",
                   std::to_string(length)});
    redis_.send();
    reply_ = redis_.reply();
  }
  [[nodiscard]] std::string_view member(std::size_t i) const {
    return {reply_->element[i]->str, reply_->element[i]->len};
  }

  RedisConnection redis_;
  const std::string name_;
  std::string text_;
  RedisReply reply_;
};

void check_lmdb(int status) {
  if (status != MDB_SUCCESS) give_up(std::string("LMDB: ") + ::mdb_strerror(status));
}

std::shared_ptr<MDB_env> open_lmdb(const std::string& folder, std::uint64_t keys) {
  MDB_env* made = nullptr;
  check_lmdb(::mdb_env_create(&made));
  std::shared_ptr<MDB_env> database(made, ::mdb_env_close);
  check_lmdb(::mdb_env_set_mapsize(made, (keys + rocketnet::kMiB) * 4 * rocketnet::kKiB));
  check_lmdb(::mdb_env_set_maxreaders(made, 1024));
  check_lmdb(::mdb_env_open(made, folder.c_str(), MDB_NOTLS, 0600));
  return database;
}

/// Nothing is copied out of the map, and the transaction and the cursor are renewed, not made.
class Lmdb final : public OrderedDriver {
 public:
  explicit Lmdb(std::shared_ptr<MDB_env> database) : database_(std::move(database)) {
    check_lmdb(::mdb_txn_begin(database_.get(), nullptr, MDB_RDONLY, &reader_));
    check_lmdb(::mdb_dbi_open(reader_, nullptr, 0, &table_));
    check_lmdb(::mdb_cursor_open(reader_, table_, &cursor_));
    ::mdb_txn_reset(reader_);
  }
  Lmdb(const Lmdb&) = delete;
  Lmdb& operator=(const Lmdb&) = delete;
  ~Lmdb() override {
    ::mdb_cursor_close(cursor_);
    ::mdb_txn_abort(reader_);
  }

  std::string_view get(std::string_view key) override {
    renew();
    MDB_val wanted = value_of(key);
    MDB_val found;
    check_lmdb(::mdb_get(reader_, table_, &wanted, &found));
    return text_of(found);
  }

  void scan(std::string_view from, std::string_view /*bound*/, std::size_t length,
            ScanCheck& check) override {
    renew();
    check_lmdb(::mdb_cursor_renew(reader_, cursor_));
    MDB_val key = value_of(from);
    MDB_val value;
    for (std::size_t i = 0; i < length; ++i) {
      const int status = ::mdb_cursor_get(cursor_, &key, &value, i == 0 ? MDB_SET_RANGE : MDB_NEXT);
      if (status == MDB_NOTFOUND) break;
      check_lmdb(status);
      check.take(text_of(key), text_of(value));
    }
  }

  void put(std::string_view key, std::string_view value) override {
    MDB_txn* const writer = begin_writing();
    store(writer, key, value, 0);
    check_lmdb(::mdb_txn_commit(writer));
  }

  void load(std::span<const OrderedEntry> entries, bool sorted) override {
    check_lmdb(::mdb_env_set_flags(database_.get(), MDB_NOSYNC, 1));
    MDB_txn* const writer = begin_writing();
    for (const OrderedEntry& entry : entries) {
      store(writer, entry.key.text(), entry.value, sorted ? MDB_APPEND : 0);
    }
    check_lmdb(::mdb_txn_commit(writer));
  }

  void finish_loading() override {
    check_lmdb(::mdb_env_set_flags(database_.get(), MDB_NOSYNC, 0));
    check_lmdb(::mdb_env_sync(database_.get(), 1));
  }

 private:
  static MDB_val value_of(std::string_view text) {
    return {text.size(), const_cast<char*>(text.data())};
  }
  static std::string_view text_of(const MDB_val& value) {
    return {static_cast<const char*>(value.mv_data), value.mv_size};
  }

  void renew() {
    ::mdb_txn_reset(reader_);
    check_lmdb(::mdb_txn_renew(reader_));
  }
  MDB_txn* begin_writing() {
    ::mdb_txn_reset(reader_);  // Or it would keep freed pages from being used again.
    MDB_txn* writer = nullptr;
    check_lmdb(::mdb_txn_begin(database_.get(), nullptr, 0, &writer));
    return writer;
  }
  void store(MDB_txn* writer, std::string_view key, std::string_view value, unsigned flags) const {
    MDB_val its_key = value_of(key);
    MDB_val its_value = value_of(value);
    const int status = ::mdb_put(writer, table_, &its_key, &its_value, flags);
    if (status != MDB_SUCCESS) ::mdb_txn_abort(writer);
    check_lmdb(status);
  }

  const std::shared_ptr<MDB_env> database_;
  MDB_txn* reader_ = nullptr;
  MDB_dbi table_ = 0;
  MDB_cursor* cursor_ = nullptr;
};

}  // namespace

OrderedStore connect_to_table(const Plan& plan) {
  const std::string& address = plan.address;
  const std::string name = plan.table.empty() ? "usertable" : plan.table;
  const auto place = [&] { return address.substr(address.find("//") + 2); };
  if (address.starts_with("redis://")) {
    return {[name, at = place()] { return std::make_unique<SortedSet>(at, name); }};
  }
  if (address.starts_with("etcd://")) return {[at = place()] { return connect_to_etcd(at); }};
  if (address.starts_with("lmdb://")) {
    return {
        [database = open_lmdb(place(), plan.keys)] { return std::make_unique<Lmdb>(database); }};
  }
  const auto client =
      std::make_shared<nessie::Client>(must(nessie::Client::connect(address, plan.options)));
  return {[=] { return std::make_unique<NessieTable>(client->table(name)); }, client};
}

}  // namespace rocket::bench
