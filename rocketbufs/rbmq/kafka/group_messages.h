#pragma once

#include "rbmq/kafka/messages.h"

// The messages of consumer groups, in the protocol that Kafka calls classic.

namespace rbmq::internal::kafka {

struct FindCoordinator {
  static constexpr Api kApi{"FindCoordinator", 10, {0, 4}, 3};

  static constexpr std::int8_t kOfGroup = 0;
  static constexpr std::int8_t kOfTransaction = 1;

  struct Request {
    Text key;
    std::int8_t type = kOfGroup;
    List<Text> keys;
    void fields(Codec& c) { c(key, until(3))(type, since(1))(keys, since(4)); }
  };
  struct Found {
    Text key;
    BrokerAddress address;
    Code error = Code::kNone;
    NullableText message;
    void fields(Codec& c) { c(key)(address.id)(address.host)(address.port)(error)(message); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Found only;
    List<Found> all;
    void fields(Codec& c) {
      c(throttle_ms, since(1))(only.error, until(3))(only.message, {1, 3});
      c(only.address.id, until(3))(only.address.host, until(3))(only.address.port, until(3));
      c(all, since(4));
    }
  };
};

/// Who a request claims to come from. Only a static member has an instance id.
struct MemberName {
  Text id;
  NullableText instance_id;
};

struct JoinGroup {
  static constexpr Api kApi{"JoinGroup", 11, {0, 9}, 6};

  struct Protocol {
    Text name;
    Bytes metadata;
    void fields(Codec& c) { c(name)(metadata); }
  };
  struct Request {
    Text group;
    std::int32_t session_timeout_ms = 0;
    std::int32_t rebalance_timeout_ms = -1;
    MemberName member;
    Text protocol_type;
    List<Protocol> protocols;
    NullableText reason;
    void fields(Codec& c) {
      c(group)(session_timeout_ms)(rebalance_timeout_ms, since(1));
      c(member.id)(member.instance_id, since(5))(protocol_type)(protocols)(reason, since(8));
    }
  };
  struct Member {
    MemberName name;
    Bytes metadata;
    void fields(Codec& c) { c(name.id)(name.instance_id, since(5))(metadata); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Code error = Code::kNone;
    std::int32_t generation = -1;
    NullableText protocol_type;
    NullableText protocol = "";  ///< It may be null from version 7 on.
    Text leader;
    bool skip_assignment = false;
    Text member_id;
    List<Member> members;
    void fields(Codec& c) {
      c(throttle_ms, since(2))(error)(generation)(protocol_type, since(7))(protocol);
      c(leader)(skip_assignment, since(9))(member_id)(members);
    }
  };
};

struct SyncGroup {
  static constexpr Api kApi{"SyncGroup", 14, {0, 5}, 4};

  struct Assignment {
    Text member_id;
    Bytes assignment;
    void fields(Codec& c) { c(member_id)(assignment); }
  };
  struct Request {
    Text group;
    std::int32_t generation = -1;
    MemberName member;
    NullableText protocol_type;
    NullableText protocol;
    List<Assignment> assignments;
    void fields(Codec& c) {
      c(group)(generation)(member.id)(member.instance_id, since(3));
      c(protocol_type, since(5))(protocol, since(5))(assignments);
    }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Code error = Code::kNone;
    NullableText protocol_type;
    NullableText protocol;
    Bytes assignment;
    void fields(Codec& c) {
      c(throttle_ms, since(1))(error)(protocol_type, since(5))(protocol, since(5))(assignment);
    }
  };
};

struct Heartbeat {
  static constexpr Api kApi{"Heartbeat", 12, {0, 4}, 4};

  struct Request {
    Text group;
    std::int32_t generation = -1;
    MemberName member;
    void fields(Codec& c) { c(group)(generation)(member.id)(member.instance_id, since(3)); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Code error = Code::kNone;
    void fields(Codec& c) { c(throttle_ms, since(1))(error); }
  };
};

struct LeaveGroup {
  static constexpr Api kApi{"LeaveGroup", 13, {0, 5}, 4};

  struct Leaver {
    MemberName name;
    NullableText reason;
    void fields(Codec& c) { c(name.id)(name.instance_id)(reason, since(5)); }
  };
  struct Request {
    Text group;
    Text member_id;
    List<Leaver> members;
    void fields(Codec& c) { c(group)(member_id, until(2))(members, since(3)); }
  };
  struct Member {
    MemberName name;
    Code error = Code::kNone;
    void fields(Codec& c) { c(name.id)(name.instance_id)(error); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Code error = Code::kNone;
    List<Member> members;
    void fields(Codec& c) { c(throttle_ms, since(1))(error)(members, since(3)); }
  };
};

struct PartitionResult {
  PartitionIndex index = 0;
  Code error = Code::kNone;
  void fields(Codec& c) { c(index)(error); }
};

struct OffsetCommit {
  static constexpr Api kApi{"OffsetCommit", 8, {1, 8}, 8};

  struct Position {
    PartitionIndex index = 0;
    Offset offset = 0;
    Epoch epoch = -1;
    Millis time = -1;
    NullableText metadata;
    void fields(Codec& c) { c(index)(offset)(epoch, since(6))(time, until(1))(metadata); }
  };
  struct Request {
    Text group;
    std::int32_t generation = -1;
    MemberName member;
    Millis retention_ms = -1;
    List<ByTopic<Position>> topics;
    void fields(Codec& c) {
      c(group)(generation)(member.id)(member.instance_id, since(7))(retention_ms, {2, 4})(topics);
    }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<ByTopic<PartitionResult>> topics;
    void fields(Codec& c) { c(throttle_ms, since(3))(topics); }
  };
};

struct OffsetFetch {
  static constexpr Api kApi{"OffsetFetch", 9, {1, 8}, 6};

  struct Wanted {
    Text group;
    List<ByTopic<PartitionIndex>> topics;  ///< Null for all.
    void fields(Codec& c) { c(group)(topics); }
  };
  struct Request {
    Wanted only;
    List<Wanted> all;
    bool require_stable = false;
    void fields(Codec& c) {
      c(only.group, until(7))(only.topics, until(7))(all, since(8))(require_stable, since(7));
    }
  };
  struct Position {
    PartitionIndex index = 0;
    Offset offset = -1;
    Epoch epoch = -1;
    NullableText metadata = "";
    Code error = Code::kNone;
    void fields(Codec& c) { c(index)(offset)(epoch, since(5))(metadata)(error); }
  };
  struct Found {
    Text group;
    List<ByTopic<Position>> topics;
    Code error = Code::kNone;
    void fields(Codec& c) { c(group)(topics)(error); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Found only;
    List<Found> all;
    void fields(Codec& c) {
      c(throttle_ms, since(3))(only.topics, until(7))(only.error, {2, 7})(all, since(8));
    }
  };
};

struct OffsetDelete {
  static constexpr Api kApi{"OffsetDelete", 47, {0, 0}};

  struct Request {
    Text group;
    List<ByTopic<PartitionIndex>> topics;
    void fields(Codec& c) { c(group)(topics); }
  };
  struct Response {
    Code error = Code::kNone;
    std::int32_t throttle_ms = 0;
    List<ByTopic<PartitionResult>> topics;
    void fields(Codec& c) { c(error)(throttle_ms)(topics); }
  };
};

struct ListGroups {
  static constexpr Api kApi{"ListGroups", 16, {0, 5}, 3};

  struct Request {
    List<Text> states;  ///< None for all.
    List<Text> types;
    void fields(Codec& c) { c(states, since(4))(types, since(5)); }
  };
  struct Found {
    Text group;
    Text protocol_type;
    Text state;
    Text type;
    void fields(Codec& c) { c(group)(protocol_type)(state, since(4))(type, since(5)); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    Code error = Code::kNone;
    List<Found> groups;
    void fields(Codec& c) { c(throttle_ms, since(1))(error)(groups); }
  };
};

struct DescribeGroups {
  static constexpr Api kApi{"DescribeGroups", 15, {0, 6}, 5};

  struct Request {
    List<Text> groups;
    bool wants_rights = false;
    void fields(Codec& c) { c(groups)(wants_rights, since(3)); }
  };
  struct Member {
    MemberName name;
    Text client_id;
    Text client_host;
    Bytes metadata;
    Bytes assignment;
    void fields(Codec& c) {
      c(name.id)(name.instance_id, since(4))(client_id)(client_host)(metadata)(assignment);
    }
  };
  struct Found {
    Code error = Code::kNone;
    NullableText message;
    Text group;
    Text state;
    Text protocol_type;
    Text protocol;
    List<Member> members;
    std::int32_t rights = kRightsOmitted;
    void fields(Codec& c) {
      c(error)(message, since(6))(group)(state)(protocol_type)(protocol)(members)(rights, since(3));
    }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<Found> groups;
    void fields(Codec& c) { c(throttle_ms, since(1))(groups); }
  };
};

struct DeleteGroups {
  static constexpr Api kApi{"DeleteGroups", 42, {0, 2}, 2};

  struct Request {
    List<Text> groups;
    void fields(Codec& c) { c(groups); }
  };
  struct Deleted {
    Text group;
    Code error = Code::kNone;
    void fields(Codec& c) { c(group)(error); }
  };
  struct Response {
    std::int32_t throttle_ms = 0;
    List<Deleted> groups;
    void fields(Codec& c) { c(throttle_ms)(groups); }
  };
};

}  // namespace rbmq::internal::kafka
