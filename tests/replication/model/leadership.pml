/*
 * One partition's leadership and truncation, as docs/rbmq-replication.md describes
 * them and rocketbufs/rbmq/replication/ carries them out. check.sh runs this model.
 *
 * Three brokers each hold a log, and a view of the metadata that may be stale. A
 * change to the metadata is a compare-and-swap, which may land at any time until
 * another has. Nothing depends on time: any member may stand for election at any
 * moment, and a leader may give up on any follower. A broker may restart with only
 * what it had synced, and one may then have lost any more without knowing it.
 *
 * Abstractions
 *  - A record is its epoch, since an epoch has one leader.
 *  - A message is read from its sender's state. One that is slow equals one that
 *    is on time and is acted on late, since each later use is a step of its own.
 *  - A restart and the registration that follows it are one step.
 *  - Replicas do not move, and logs keep their start. The simulation covers both.
 *
 * Size      LEN (records), EPOCHS, CHANGES (of the in-sync set), RESTARTS, LOSSES
 * Variants  SHRUNK           broker 2 starts outside the in-sync set
 *           HANDOVER         a leader may name its successor
 * Removed safeguards
 *           COMMIT_FIRST     a leader stops counting a member before etcd has agreed
 *           LATE_COUNT       a newcomer counts only once the leader sees it in the set
 *           NO_MAJORITY      the set may shrink to the leader
 *           ANY_LEADS        a broker outside the set may lead
 *           NO_FENCE         a follower goes on following an earlier epoch
 *           NO_TRUNCATION    a follower keeps what the leader does not have
 *           HIGH_WATER       a follower truncates to what it knows to be committed
 *           EARLY_ACK        a follower acknowledges before it has synced
 *           NO_COMPARISON    a broker that has restarted trusts its log
 *           NO_PROMISE       a broker that has shown its log goes on following
 *           SAME_EPOCH       a leader that has restarted goes on in its epoch
 *           NEVER_COMMITS    claims that no second epoch commits, which is false
 */

#define N 3
#define NONE 3
#define BIT(n) (1 << (n))
#define HAS(in_sync, n) (((in_sync) >> (n)) & 1)
#define SIZE(in_sync) (HAS(in_sync, 0) + HAS(in_sync, 1) + HAS(in_sync, 2))
#define AT(n, i) log[(n) * LEN + (i)]
#define LAST(n) (size[n] == 0 -> 0 : AT(n, size[n] - 1))
#define RANK(n) (LAST(n) * (LEN + 1) + size[n])
#define MATCH(l, f) match[(l) * N + (f)]
#ifdef NO_MAJORITY
#define FLOOR 1
#else
#define FLOOR 2
#endif
#ifdef SHRUNK
#define FIRST_SET 3
#else
#define FIRST_SET 7
#endif

/* etcd */
byte leader = 0, epoch = 1, in_sync = FIRST_SET;
byte changes, restarts, losses;

/* Each broker's view, and the change that it has sent. */
byte seen_leader[N] = 0, seen_epoch[N] = 1, seen_set[N] = FIRST_SET;
bit fresh[N] = 1;
byte unseen_restarts[N];
bit sent[N];
byte sent_leader[N], sent_set[N];

byte log[N * LEN], size[N], safe[N], known[N];
bit trusted[N] = 1; /* It has lost nothing that its membership promises. */
bit abandoned[N];   /* It has promised to follow the epoch that it sees no further. */
bit compared[N];    /* It has won a comparison, and sent its election. */
byte shown[N];      /* The member whose log it has seen, plus 1. */
byte shown_rank[N];
byte follows[N] = NONE;
byte needs[N];

bit leads[N] = {1, 0, 0};
byte match[N * N]; /* An offset plus 1, or 0. */
byte joining[N], term_start[N];

/* What clients have been told. */
byte acked[LEN], acked_len;

hidden byte i, k, least, counted;
hidden byte records_agree, leader_is_complete, never_commits;

inline cut(n, to) {
  do
  :: size[n] > to -> size[n]--; AT(n, size[n]) = 0
  :: else -> break
  od;
  if :: safe[n] > size[n] -> safe[n] = size[n] :: else fi;
  if :: known[n] > size[n] -> known[n] = size[n] :: else fi
}

inline unfollow(n) { follows[n] = NONE; needs[n] = 0 }

inline end_term(n) {
  leads[n] = 0; joining[n] = 0; term_start[n] = 0;
  for (k : 0 .. N - 1) {
    MATCH(n, k) = 0;
    if :: follows[k] == n -> unfollow(k) :: else fi
  };
  skip /* A d_step may not end with the jump out of a loop. */
}

inline head_moves() {
  for (k : 0 .. N - 1) { fresh[k] = 0; sent[k] = 0; sent_leader[k] = 0; sent_set[k] = 0 };
  skip
}

inline check_leaders() {
  leader_is_complete = 1;
  if
  :: leader != NONE && leads[leader] && seen_epoch[leader] == epoch ->
     for (k : 0 .. LEN - 1) {
       if :: k < acked_len && AT(leader, k) != acked[k] -> leader_is_complete = 0 :: else fi
     }
  :: else
  fi;
  assert(leader_is_complete)
}

inline refresh(n) {
  if
  :: seen_epoch[n] != epoch || seen_leader[n] != leader ->
     end_term(n);
#ifndef NO_FENCE
     unfollow(n);
#endif
     if :: seen_epoch[n] != epoch -> abandoned[n] = 0 :: else fi;
     shown[n] = 0; shown_rank[n] = 0;
     if
     :: leader == n && (trusted[n] || compared[n] && seen_epoch[n] + 1 == epoch) ->
        leads[n] = 1; trusted[n] = 1; term_start[n] = size[n]
     :: else
     fi;
     compared[n] = 0
  :: else
  fi;
  for (k : 0 .. N - 1) { if :: HAS(unseen_restarts[n], k) -> MATCH(n, k) = 0 :: else fi };
  unseen_restarts[n] = 0; joining[n] = 0;
  seen_leader[n] = leader; seen_epoch[n] = epoch; seen_set[n] = in_sync; fresh[n] = 1;
  check_leaders()
}

#define send(n, heir, members) sent[n] = 1; sent_leader[n] = heir; sent_set[n] = members

#define MAY_SEND(n) (fresh[n] && !sent[n])
#define CAUGHT_UP(l, f) (MATCH(l, f) > known[l] && MATCH(l, f) > term_start[l])
#define LINKED(a, b) (!HAS(unseen_restarts[a], b) && !HAS(unseen_restarts[b], a))
#define ELECTS(n) (sent_leader[n] != NONE)

inline commit(n) {
  counted = seen_set[n];
#ifndef LATE_COUNT
  counted = counted | joining[n];
#endif
#ifdef COMMIT_FIRST
  if :: sent[n] && !ELECTS(n) -> counted = sent_set[n] :: else fi;
#endif
  least = safe[n];
  for (k : 0 .. N - 1) {
    if
    :: k != n && HAS(counted, k) && MATCH(n, k) <= least ->
       least = (MATCH(n, k) == 0 -> 0 : MATCH(n, k) - 1)
    :: else
    fi
  };
  records_agree = 1;
  do
  :: known[n] < least ->
     if
     :: known[n] < acked_len -> records_agree = records_agree && acked[known[n]] == AT(n, known[n])
     :: else -> acked[acked_len] = AT(n, known[n]); acked_len++
     fi;
     known[n]++
  :: else -> break
  od;
  assert(records_agree);
#ifdef NEVER_COMMITS
  never_commits = acked_len < 2 || acked[0] == acked[1];
  assert(never_commits);
#endif
  check_leaders()
}

/* The end of the last epoch of broker n up to e. */
inline end_of_epoch(n, e, into) {
  into = 0;
  do :: into < size[n] && AT(n, into) <= e -> into++ :: else -> break od
}

/* One round of finding where follower f's log parts from leader l's. */
inline probe(l, f) {
  MATCH(l, f) = 0; unfollow(f);
  end_of_epoch(l, LAST(f), least);
  counted = (least == 0 -> 0 : AT(l, least - 1));
#if defined(NO_TRUNCATION)
  cut(f, size[l]); least = size[f]; counted = LAST(f);
#elif defined(HIGH_WATER)
  cut(f, known[f]); least = size[f]; counted = LAST(f);
#endif
  if
  :: size[f] <= least && counted == LAST(f) ->
     follows[f] = l;
     needs[f] = (trusted[f] -> 0 : (known[l] > term_start[l] -> known[l] : term_start[l]))
  :: else ->
     end_of_epoch(f, counted, i);
     if :: i < least -> least = i :: else fi;
     cut(f, least)
  fi
}

inline restart(n) {
  restarts++;
  cut(n, safe[n]); known[n] = 0;
  end_term(n); unfollow(n); head_moves();
  for (k : 0 .. N - 1) { if :: k != n -> unseen_restarts[k] = unseen_restarts[k] | BIT(n) :: else fi };
  abandoned[n] = 0; compared[n] = 0; shown[n] = 0; shown_rank[n] = 0;
#ifndef NO_COMPARISON
  trusted[n] = 0;
#endif
#ifdef SAME_EPOCH
  if :: leader == n -> leads[n] = 1; term_start[n] = size[n] :: else fi;
#else
  if :: leader == n -> leader = NONE :: else fi;
#endif
  seen_leader[n] = leader; seen_epoch[n] = epoch;
  refresh(n)
}

inline promise(n) {
#ifdef NO_PROMISE
  skip
#else
  abandoned[n] = 1; unfollow(n); end_term(n)
#endif
}

#ifdef ANY_LEADS
#define ELIGIBLE(n) (MAY_SEND(n) && epoch < EPOCHS)
#else
#define ELIGIBLE(n) (MAY_SEND(n) && epoch < EPOCHS && HAS(in_sync, n))
#endif
#ifdef EARLY_ACK
#define ACKED(f) size[f]
#else
#define ACKED(f) safe[f]
#endif
#ifdef HANDOVER
#define HANDS_OVER 1
#else
#define HANDS_OVER 0
#endif

/* The steps that broker n takes with another, o. */
#define WITH(n, o) \
  :: d_step { leads[n] && follows[o] != n && seen_epoch[o] == seen_epoch[n] && !abandoned[o] && \
              LINKED(n, o) -> probe(n, o) } \
  :: d_step { follows[o] == n && size[o] < size[n] -> AT(o, size[o]) = AT(n, size[o]); size[o]++ } \
  :: d_step { follows[o] == n && MATCH(n, o) != ACKED(o) + 1 -> \
              MATCH(n, o) = ACKED(o) + 1; \
              if :: size[o] >= needs[o] -> trusted[o] = 1; needs[o] = 0 :: else fi } \
  :: d_step { leads[n] && MAY_SEND(n) && changes < CHANGES && HAS(in_sync, o) && SIZE(in_sync) > FLOOR -> \
              send(n, NONE, in_sync & ~BIT(o)) } \
  :: d_step { leads[n] && MAY_SEND(n) && changes < CHANGES && !HAS(in_sync, o) && CAUGHT_UP(n, o) -> \
              joining[n] = BIT(o); send(n, NONE, in_sync | BIT(o)) } \
  :: d_step { leads[n] && MAY_SEND(n) && changes < CHANGES && !HAS(in_sync, o) && CAUGHT_UP(n, o) -> \
              joining[n] = BIT(o); send(n, NONE, BIT(n) | BIT(o)) } \
  :: d_step { HANDS_OVER && leads[n] && ELIGIBLE(n) && HAS(in_sync, o) && CAUGHT_UP(n, o) -> \
              send(n, o, in_sync) } \
  :: d_step { !trusted[n] && shown[n] == 0 && epoch < EPOCHS && HAS(seen_set[n], o) && \
              seen_epoch[o] == seen_epoch[n] && LINKED(n, o) -> \
              shown[n] = o + 1; shown_rank[n] = RANK(o); promise(n); promise(o) } \
  :: d_step { ELIGIBLE(n) && shown[n] == o + 1 && HAS(in_sync, o) && RANK(n) >= shown_rank[n] -> \
              compared[n] = 1; send(n, n, BIT(n) | BIT(o)) } \
  :: d_step { ELIGIBLE(n) && trusted[n] && !leads[n] && HAS(in_sync, o) -> send(n, n, BIT(n) | BIT(o)) }

active [N] proctype broker() {
  byte n = _pid;
end:
  do
  :: d_step { !fresh[n] -> refresh(n) }
  :: d_step { sent[n] ->
              if :: ELECTS(n) -> leader = sent_leader[n]; epoch++ :: else -> changes++ fi;
              in_sync = sent_set[n]; head_moves() }
  :: d_step { leads[n] && size[n] < LEN -> AT(n, size[n]) = seen_epoch[n]; size[n]++ }
  :: d_step { safe[n] < size[n] -> safe[n] = size[n] }
  :: d_step { leads[n] && known[n] < safe[n] -> commit(n) }
  :: d_step { ELIGIBLE(n) && !leads[n] && (trusted[n] || in_sync == BIT(n)) ->
              compared[n] = !trusted[n]; send(n, n, in_sync | BIT(n)) }
  :: d_step { restarts < RESTARTS -> restart(n) }
  :: d_step { restarts < RESTARTS && losses < LOSSES && safe[n] > 0 ->
              losses++; safe[n]--; restart(n) }
  :: d_step { restarts < RESTARTS && losses < LOSSES && safe[n] > 1 ->
              losses++; safe[n] = 0; restart(n) }
  WITH(n, ((n + 1) % N))
  WITH(n, ((n + 2) % N))
  od
}
