/*
 * The locks that keep a transaction from committing over a phantom, as
 * docs/transactions-internals.md describes them. check.sh runs this model.
 *
 * A range of a table is empty, and the hashed key x is 0. Transaction A reads
 * the range and sets x. Transaction B reads x and puts a key into the range.
 * In any serial order, one of them sees the other's write. Meanwhile the range
 * moves from one meganode to another and back, and homes crash.
 *
 * Each party holds its shards in order: meganode 0, then x, then meganode 1.
 * It may route by a stale record. A wait that never ends is an error too.
 *
 * Abstractions
 *  - A party that holds all its shards commits them one by one. commit.pml
 *    covers how they agree on that, and every hold here is a recorded promise.
 *  - A and B conflict wherever they meet, so one lock stands for each meganode.
 *
 * Removed safeguards
 *           NO_RANGE_CHECK  the home does not compare the range
 *           NO_RANGE_LOCK   it does not keep the range locked
 *           NO_WHOLE_LOCK   a move does not wait for a part that only reads
 *           NO_COVERAGE     it takes a range for empty that has moved away
 *           NO_RELOCK       an inherited promise takes no lock on its range
 *           ANY_ORDER       B takes x first, wherever the range is
 */

#define FREE 0
#define A 1
#define B 2
#define MOVER 3

bit covers[2]; /* What each meganode's record says. */
bit has_key[2];
bit x;
byte lock[2];
byte x_lock;

bit a_saw_key, b_saw_x, a_committed, b_committed;
bool no_phantom;

inline take(which, who) { atomic { which == FREE -> which = who } }
inline release(which, who) { atomic { if :: which == who -> which = FREE :: else fi } }
inline route(m) { if :: m = 0 :: m = 1 fi }

inline check() {
  no_phantom = !(a_committed && b_committed && !a_saw_key && !b_saw_x);
  assert(no_phantom);
  no_phantom = false
}

inline hold_range(m, ok) {
  atomic {
    lock[m] == FREE ->
#ifndef NO_RANGE_LOCK
    lock[m] = A;
#endif
#ifndef NO_COVERAGE
    ok = ok && covers[m];
#endif
#ifndef NO_RANGE_CHECK
    ok = ok && has_key[m] == a_saw_key;
#endif
    skip
  }
}

proctype reader() {
  bit m, ok = 1;
  /* The read itself may be wrong, since only the commit vouches for it. */
  if :: a_saw_key = 0 :: a_saw_key = 1 fi;
  route(m);
  if
  :: m == 0 -> hold_range(m, ok); take(x_lock, A)
  :: else -> take(x_lock, A); hold_range(m, ok)
  fi;
  if
  :: ok -> atomic { x = 1; a_committed = 1; check() }
  :: else
  fi;
  release(x_lock, A);
  release(lock[m], A)
}

proctype inserter() {
  bit m;
  b_saw_x = x;
  route(m);
  if
#ifndef ANY_ORDER
  :: m == 0 -> take(lock[m], B); take(x_lock, B)
#endif
  :: else -> take(x_lock, B); take(lock[m], B)
  fi;
  if
  :: covers[m] && x == b_saw_x -> atomic { has_key[m] = 1; b_committed = 1; check() }
  :: else
  fi;
  release(x_lock, B);
  release(lock[m], B)
}

inline take_whole(m) {
#ifdef NO_WHOLE_LOCK
  atomic { lock[m] == FREE || lock[m] == A -> lock[m] = MOVER }
#else
  take(lock[m], MOVER)
#endif
}

proctype mover() {
  byte from;
  bit carried;
  for (from : 0 .. 1) {
    take_whole(0);
    take_whole(1);
    carried = has_key[from];
    atomic { covers[from] = 0; has_key[from] = 0; lock[from] = FREE }
    atomic { covers[1 - from] = 1; has_key[1 - from] = carried; lock[1 - from] = FREE }
  }
}

/* A home that takes all its locks again is, to the others, one that was slow. */
proctype crash() {
  bit m;
  route(m);
#ifdef NO_RELOCK
  release(lock[m], A)
#endif
}

init {
  atomic { covers[0] = 1; run reader(); run inserter(); run mover(); run crash() }
}
