/*
 * Nessie's commit across shards, as docs/transactions-internals.md describes it
 * and nessie/transaction/ carries it out. check.sh runs this model.
 *
 * One transaction writes a key on each of N shards, and shard 0 coordinates it.
 * One transition is all that a home does between two waits. Any call may time
 * out, and its request may still arrive afterwards. A home may refuse to
 * prepare, and up to CRASHES times some home crashes and starts again.
 *
 * Abstractions
 *  - A successor under etcd is a home that restarts with its records.
 *  - A dead direct node is one that restarts with nothing, since the others
 *    take a refused connection for the answer that it would give.
 *  - An inquiry that arrives after its timeout can only fence its receiver, so
 *    any home may be fenced at any time.
 *  - Holding a key is one step. The index's model and the simulation cover how.
 *
 * Size      N (2..4), CRASHES
 * Variants  DURABLE       homes have records, and keep their keys in a crash
 *           READER        a read-only transaction reads every key twice
 *           PUNCTUAL      no call times out, which makes four shards tractable
 * Removed safeguards
 *           NO_PROMISE    a home says yes without a record
 *           NO_DECISION   the coordinator commits without a record
 *           EARLY_FORGET  the decision is erased before all have heard
 *           EARLY_UNLOCK  keys are released before the promise is erased
 *           EARLY_ANSWER  the client is answered before all have committed
 *           NO_OTHERS     only the coordinator is asked
 *           NO_FENCE      a fenced home obeys an order to commit
 *           STALE_ANSWER  a home believes an answer from before it was fenced
 *           ONE_ROUND     a home that is found to know nothing restarts no round
 *           READ_ONCE     the reader does not read again
 *           READ_HELD     the reader does not wait for held keys
 *           NEVER_COMMITS claims that no client hears of a commit, which is false
 */

#define OLD 0
#define NEW 1
#define LATER 2 /* Another client has written the key after the transaction. */

/* Verdicts, which are also the orders and the answers. */
#define NONE 0
#define UNDECIDED 1
#define COMMITTED 2
#define ABORTED 3
#define UNKNOWN 4

/* What a home's disk or followers keep. */
byte value[N];
bit promise[N];
bit decision;

/* What is in its memory. */
byte verdict[N];    /* NONE unless it has a part open. */
bit holding[N];
bit applied[N];     /* The open part's writes have been made. */
bit remembers[N];   /* That it has committed. */
bit fenced[N];
bit fenced_since[N]; /* Since it sent its open inquiry. */
byte asking[N];      /* Whom it asks next, or has asked. */
bit asked[N];
byte answer[N];
byte forgetful[N];   /* A bit for each home that it has found to know nothing. */

/* The coordinator's progress. */
#define IDLE 0
#define PREPARING 1
#define TELLING 2
#define OVER 3
byte phase;
byte next = 1; /* Whom it is asking to prepare. */
bit decided;   /* As `decision`, but in memory. */
bit gave_up;   /* It remembers that it has aborted. */
bit caller;    /* The client still waits for it. */
bit heard[N];
bit confirmed[N];

/* Messages in flight. */
bit prepare[N];
bit yes[N];
byte order[N];

/* For the properties. */
bit lost[N];
bit aborted[N];
byte client; /* What it was told. */
byte crashes;

/* These are 0 between transitions. */
byte s;
bool ok, some_committed, some_not;
bool atomic_commit, answer_is_true, never_commits, applied_once, isolated;

#ifdef READER
byte reads;
byte seen[N];
#endif

#define EACH for (s : 0 .. N - 1)
#define committed(h) (value[h] != OLD && !lost[h])
#ifdef PUNCTUAL
#define TIMEOUTS 0
#else
#define TIMEOUTS 1
#endif
#ifdef DURABLE
#define RECORDS 1
#else
#define RECORDS 0
#endif

/* Holds after every transition. A home that has lost its keys owes nothing. */
inline check() {
  EACH {
    some_committed = some_committed || committed(s);
    some_not = some_not || (!lost[s] && !committed(s) && (aborted[s] || !holding[s]))
  }
  atomic_commit = !(some_committed && some_not);
  assert(atomic_commit);
  answer_is_true = (client != COMMITTED || !some_not) && (client != ABORTED || !some_committed);
  assert(answer_is_true);
#ifdef NEVER_COMMITS
  never_commits = client != COMMITTED;
  assert(never_commits);
  never_commits = false;
#endif
  s = 0; some_committed = false; some_not = false;
  atomic_commit = false; answer_is_true = false
}

inline open_part(h) {
  verdict[h] = UNDECIDED;
  holding[h] = 1;
#ifndef NO_PROMISE
  promise[h] = RECORDS
#endif
}

inline end_round(h) {
  asking[h] = 0; forgetful[h] = 0
}

inline end_inquiry(h) {
  asked[h] = 0; answer[h] = NONE; fenced_since[h] = 0
}

inline close_part(h) {
  verdict[h] = NONE; holding[h] = 0; applied[h] = 0; fenced[h] = 0;
  end_round(h);
  end_inquiry(h)
}

inline fence(h) {
  fenced[h] = 1;
  fenced_since[h] = asked[h]
}

inline crash(h) {
  crashes++;
  close_part(h);
  remembers[h] = 0;
  if
  :: !RECORDS -> lost[h] = 1; value[h] = OLD
  :: else
  fi;
  if
  :: h == 0 ->
     caller = 0; next = 1; gave_up = 0; decided = decision;
     phase = (decision -> TELLING : OVER);
     EACH { heard[s] = 0; confirmed[s] = 0; yes[s] = 0 }
  :: else
  fi;
  if
  :: promise[h] ->
     holding[h] = 1;
     fenced[h] = (h != 0);
     verdict[h] = (h != 0 -> UNDECIDED : (decision -> COMMITTED : ABORTED))
  :: else
  fi
}

/* What any home does with a part whose outcome it knows. */
#define HOME(h) \
  :: d_step { verdict[h] == COMMITTED && !applied[h] -> apply(h); check() } \
  :: d_step { applied[h] && promise[h] -> promise[h] = 0 } \
  :: d_step { applied[h] && !promise[h] -> close_part(h); check() } \
  :: d_step { verdict[h] == ABORTED -> promise[h] = 0; aborted[h] = 1; close_part(h); check() } \
  :: d_step { RECORDS && value[h] == NEW && !holding[h] -> value[h] = LATER } \
  :: d_step { crashes < CRASHES && phase != IDLE -> crash(h); check() }

inline apply(h) {
  applied_once = value[h] != LATER;
  assert(applied_once);
  applied_once = false;
  value[h] = NEW; applied[h] = 1;
  remembers[h] = (h != 0);
#ifdef EARLY_UNLOCK
  holding[h] = 0
#endif
}

inline obey(h) {
  if
#ifdef NO_FENCE
  :: verdict[h] == UNDECIDED -> verdict[h] = order[h]
#else
  :: verdict[h] == UNDECIDED && (order[h] == ABORTED || !fenced[h]) -> verdict[h] = order[h]
#endif
  :: else
  fi;
  order[h] = NONE
}

/* The home that `h` asks works out its answer. */
inline answer_inquiry(h) {
  s = asking[h];
  if
  :: (s == 0 && decided) || remembers[s] -> answer[h] = COMMITTED
  :: else ->
     if
     :: s == 0 && gave_up -> answer[h] = ABORTED
     :: !(s == 0 && gave_up) && (verdict[s] == NONE || (s == 0 && verdict[s] == ABORTED)) ->
        answer[h] = UNKNOWN
     :: verdict[s] == UNDECIDED && s != 0 -> fence(s); answer[h] = ABORTED
     :: else -> answer[h] = verdict[s]
     fi
  fi;
  s = 0
}

inline take_answer(h) {
#ifdef STALE_ANSWER
  fenced_since[h] = 0;
#endif
  if
  :: answer[h] == COMMITTED && !fenced_since[h] -> verdict[h] = COMMITTED; end_round(h)
  :: answer[h] == ABORTED && asking[h] == 0 -> verdict[h] = ABORTED; end_round(h)
  :: (answer[h] == ABORTED && asking[h] != 0) || answer[h] == UNKNOWN ->
     fenced[h] = 1;
#ifndef ONE_ROUND
     /* It may have passed a commit on to a home that was asked before it, and then died. */
     if
     :: answer[h] == UNKNOWN -> forgetful[h] = forgetful[h] | (1 << asking[h]); asking[h] = 0
     :: else
     fi;
#endif
     asking[h]++;
     do
     :: asking[h] == h || (forgetful[h] & (1 << asking[h])) -> asking[h]++
     :: else -> break
     od;
#ifdef NO_OTHERS
     asking[h] = N;
#endif
     if
     :: asking[h] >= N -> verdict[h] = ABORTED; end_round(h)
     :: else
     fi
  :: else -> end_round(h)
  fi;
  end_inquiry(h)
}

/* A home other than the coordinator's, and the coordinator's calls to it. */
#define OTHER(h) \
  HOME(h) \
  :: d_step { prepare[h] -> prepare[h] = 0; open_part(h); yes[h] = (phase == PREPARING) } \
  :: d_step { prepare[h] -> prepare[h] = 0 } \
  :: d_step { phase == PREPARING && next == h && yes[h] -> yes[h] = 0; ask_next() } \
  :: d_step { phase == TELLING && !heard[h] && order[h] == NONE -> order[h] = COMMITTED } \
  :: d_step { order[h] != NONE -> obey(h) } \
  :: d_step { phase == TELLING && !heard[h] && verdict[h] == NONE -> \
              heard[h] = 1; confirmed[h] = remembers[h] } \
  :: d_step { verdict[h] == UNDECIDED && !asked[h] && (TIMEOUTS || others_asked) -> asked[h] = 1 } \
  :: d_step { asked[h] && answer[h] == NONE -> answer_inquiry(h) } \
  :: d_step { verdict[h] == UNDECIDED && answer[h] != NONE -> take_answer(h) } \
  :: d_step { asked[h] && TIMEOUTS -> end_inquiry(h); end_round(h) } \
  :: d_step { verdict[h] == UNDECIDED && others_asked && TIMEOUTS -> fence(h) }

/* Others are asked only after the coordinator has been found to know nothing. */
#define others_asked (phase == OVER || crashes > 0)

inline ask_next() {
  next++;
  if
  :: next < N -> prepare[next] = 1
  :: else
  fi
}

inline finish() {
  ok = true;
  EACH { ok = ok && (s == 0 || confirmed[s]); heard[s] = 0; confirmed[s] = 0 }
  if
  :: caller && ok -> client = COMMITTED
  :: else
  fi;
  ok = false; caller = 0; decision = 0; decided = 0; phase = OVER;
  check()
}

#if N == 2
#define all_heard heard[1]
#elif N == 3
#define all_heard (heard[1] && heard[2])
#else
#define all_heard (heard[1] && heard[2] && heard[3])
#endif

#ifdef READ_HELD
#define readable(h) true
#else
#define readable(h) !holding[h]
#endif
#ifdef READ_ONCE
#define READS N
#else
#define READS (2 * N)
#endif

active proctype store() {
end:
  do
  :: d_step { phase == IDLE -> phase = PREPARING; caller = 1; open_part(0); prepare[1] = 1 }
  :: d_step { /* A refusal or a silence. */
       phase == PREPARING && TIMEOUTS ->
       phase = OVER; verdict[0] = ABORTED; client = ABORTED; gave_up = 1; caller = 0; next = 1;
       EACH { order[s] = (s == 0 -> NONE : ABORTED); yes[s] = 0 }
       check()
     }
  :: d_step {
       phase == PREPARING && next == N ->
#ifndef NO_DECISION
       decision = RECORDS;
#endif
       decided = 1; verdict[0] = COMMITTED; phase = TELLING; next = 1
     }
#ifdef EARLY_FORGET
  :: d_step { phase == TELLING && verdict[0] == NONE -> decision = 0 }
#endif
#ifdef EARLY_ANSWER
  :: d_step { phase == TELLING && caller -> client = COMMITTED; check() }
#endif
  :: d_step { phase == TELLING && verdict[0] == NONE && all_heard -> finish() }
  HOME(0)
  OTHER(1)
#if N > 2
  OTHER(2)
#endif
#if N > 3
  OTHER(3)
#endif
#ifdef READER
  :: d_step { reads < N && readable(reads) -> seen[reads] = value[reads]; reads++ }
  :: d_step {
       reads >= N && reads < READS && readable(reads - N) && value[reads - N] == seen[reads - N] ->
       reads++
     }
  :: d_step {
       reads == READS ->
       isolated = true;
       EACH { isolated = isolated && (seen[s] == OLD) == (seen[0] == OLD) }
       assert(isolated);
       s = 0; isolated = false; reads++
     }
#endif
  od
}
