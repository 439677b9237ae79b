#include "rbmq/common/outcome.h"

#include "base/text.h"

namespace rbmq::internal {
namespace {

Errc errc_of(Code code) {
  using enum Code;
  switch (code) {
    case kUnknownTopicOrPartition:
    case kUnknownTopicId:
    case kGroupIdNotFound:
    case kBrokerIdNotRegistered:
    case kOffsetOutOfRange:
      return Errc::kNotFound;
    case kTopicAlreadyExists:
    case kNonEmptyGroup:
      return Errc::kExists;
    case kMessageTooLarge:
    case kRecordListTooLarge:
      return Errc::kTooLarge;
    case kInvalidTopic:
    case kInvalidPartitions:
    case kInvalidReplicationFactor:
    case kInvalidReplicaAssignment:
    case kInvalidConfig:
    case kInvalidRequest:
    case kInvalidRecord:
    case kInvalidTimestamp:
    case kInvalidGroupId:
      return Errc::kInvalidArgument;
    case kPolicyViolation:
    case kGroupMaxSizeReached:
      return Errc::kLimit;
    case kTopicAuthorizationFailed:
    case kGroupAuthorizationFailed:
    case kClusterAuthorizationFailed:
      return Errc::kDenied;
    case kUnsupportedVersion:
    case kUnsupportedForMessageFormat:
    case kUnsupportedCompressionType:
      return Errc::kUnsupported;
    case kCorruptMessage:
      return Errc::kLost;
    case kRequestTimedOut:
      return Errc::kTimeout;
    case kStorageError:
      return Errc::kSystem;
    default:
      return is_retriable(code) ? Errc::kRefused : Errc::kProtocol;
  }
}

}  // namespace

bool is_retriable(Code code) {
  using enum Code;
  switch (code) {
    case kLeaderNotAvailable:
    case kNotLeaderOrFollower:
    case kRequestTimedOut:
    case kBrokerNotAvailable:
    case kReplicaNotAvailable:
    case kCoordinatorLoadInProgress:
    case kCoordinatorNotAvailable:
    case kNotCoordinator:
    case kNotEnoughReplicas:
    case kNotEnoughReplicasAfterAppend:
    case kStorageError:
    case kFencedLeaderEpoch:
    case kUnknownLeaderEpoch:
    case kOffsetNotAvailable:
      return true;
    default:
      return false;
  }
}

Error to_error(const Refusal& refusal) {
  return {errc_of(refusal.code), rocketnet::internal::printable(refusal.message)};
}

}  // namespace rbmq::internal
