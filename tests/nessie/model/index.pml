/*
 * Nessie index protocol: a cuckoo index driven only by one-sided READ and CAS.
 * The steps are described in docs/nessie-design.md, and nessie/client/index_protocol.h
 * carries them out. check.sh runs this model.
 *
 * Clients run operations for ever. One transition is one READ or one CAS of one
 * slot, and the members of a batch land in any order. A client may stall at any
 * point (it is not scheduled) or crash (it forgets everything; a new client
 * takes its place).
 *
 * Abstractions
 *  - The change counter is ideal: it never wraps. Instead of storing it, every
 *    change of a slot sets STALE in the copies clients hold of that slot, so
 *    "copy == slot" is true exactly when the real 64-bit words would be equal.
 *  - All keys have the same filter bits, which is the worst case.
 *  - An entry stands for its value and its version. Its number is given out
 *    again once nobody refers to it, which keeps the state space finite.
 *  - Compaction, expiry and eviction are writes on condition that the key still
 *    has a given entry. Every Write is checked against that condition, and
 *    every read against entries rather than values, so they need no actions.
 *  - Clients are identical and read-only results change nothing, so those
 *    results, and progress, are checked for client 0 only.
 *  - Every operation starts with the same batch of reads, so which operation it
 *    is gets chosen afterwards.
 *
 * Size      N (2..4), CLIENTS, KEYS (1..3), SLOTS, SHIFT: way w of key k is slot
 *           (k * SHIFT + w) % SLOTS.
 * Variants  REUSE         retired entries are overwritten at once; clients
 *                         re-read the slot after reading the entry
 *           LOSS          the node that holds an entry may die. Nobody can
 *                         read the entry from then on, and whoever meets a
 *                         pointer to it empties that slot, with no second batch
 *           PRUNE         smaller search: a client drops its attempt once a
 *                         comparison ahead of it is bound to fail. All it could
 *                         still have done is bump EMPTY slots, so those get
 *                         bumped at will instead. Relies on the second batch,
 *                         so it hides REUSE and the mutations that skip reads.
 *           NO_INVARIANT  leave out the check of the index's structure
 *           NO_PROGRESS   leave out the check of obstruction-freedom
 * Mutations (each must make spin report an error)
 *           NO_COUNTER          words carry no change counter
 *           NO_CONFIRM_ABSENT   "absent" is reported after one batch
 *           NO_CONFIRM_WRITE    update and delete skip the second batch
 *           NO_CONFIRM_MOVE     migrate skips the second batch
 *           NO_CONFIRM_FINISH   finishing a move skips the second batch
 *           NO_BUMP_INSERT      insert re-reads EMPTY slots instead of bumping
 *           NO_BUMP_UNDO        so does undoing a move
 *           NO_REREAD_INSERT    insert ignores occupied slots in its fence
 *           NO_REREAD_UNDO      so does undoing a move
 *           NO_MARK             migrate leaves the source word as it is
 *           LATE_DESTINATION    migrate reads the destination after marking
 *           NO_REPAIR           writers wait for a move instead of repairing it
 *           NO_PURGE            (with LOSS) a dead pointer is passed over
 *           NO_CONFIRM_HIT      (with REUSE) a hit is returned without re-reading
 */

#ifndef N
#define N 2
#endif
#ifndef CLIENTS
#define CLIENTS 3
#endif
#ifndef KEYS
#define KEYS 2
#endif
#ifndef SHIFT
#define SHIFT 1
#endif
#ifndef SLOTS
#define SLOTS (N + (KEYS - 1) * SHIFT)
#endif

/* A word: STALE (in copies only) | state | key of the entry | entry number 1..6 */
#define EMPTY     0
#define LIVE      32
#define MOVING    64
#define STALE     128
#define STATE(x)  ((x) & 96)
#define ENTRY(x)  ((x) & 31)
#define KEY(x)    (((x) >> 3) & 3)
#define NUM(x)    ((x) & 7)
#define FOREIGN   (LIVE | 24)       /* in a stale copy: some other key's entry */
#define JUNK      7                 /* entry number: never a value of any key */
#define BIT(n)    (1 << (n))
#define ALL       (BIT(N) - 1)
#define SLOT(k, w) (((k) * SHIFT + (w)) % SLOTS)

mtype = { Idle, Scan, Confirm, Commit, Copy, Clear,          /* phases  */
          Hit, Absent, Write, Insert, Move, Finish, Undo,    /* actions */
          Purge };

typedef Client {
  mtype phase = Idle;
  mtype action;
  unsigned key  : 2;
  unsigned at   : 2;    /* way that the deciding CAS goes to */
  unsigned to   : 2;    /* way that a move goes to */
  unsigned todo : 4;    /* ways of the current batch that have yet to land */
  byte copy[N]          /* the words as last read */
};

byte   slot[SLOTS];
Client client[CLIENTS];
byte   dead[KEYS];      /* set of entries whose node has died */

/* Ghost state: read by assertions, never by the protocol. */
byte value[KEYS];       /* abstract value: an entry number, 0 for absent */
byte unretired[KEYS];   /* set of entries published and not yet retired */
byte held;              /* set of values client 0's key has had in this attempt */
byte alone;             /* attempts client 0 began since anyone else changed a slot */

/* Scratch, only meaningful inside one d_step. */
hidden byte i, j, s, x, taken, lives, movings;

/* Never set: they only put the property's name into spin's error message. */
bit linearizable, obstruction_free, retired_once, retired_unreachable,
    pointers_current, one_committed_slot, nothing_lost, model_has_room;
#define REQUIRE(name, condition) if :: (condition) :: else -> assert(name) fi

#define me           client[_pid]
#define OBSERVER     (_pid == 0)
#define WORD(w)      slot[SLOT(me.key, w)]
#define SAME(w)      (me.copy[w] == WORD(w))
#define PENDING(w)   (me.todo & BIT(w))
#define IS_EMPTY(w)  (STATE(me.copy[w]) == EMPTY)
#define IS_MINE(w)   (!IS_EMPTY(w) && KEY(me.copy[w]) == me.key && !IS_DEAD(w))
#define IS_LIVE(w)   (IS_MINE(w) && STATE(me.copy[w]) == LIVE)
#define IS_MOVING(w) (IS_MINE(w) && STATE(me.copy[w]) == MOVING)
#define DEAD(x)      (STATE(x) != EMPTY && KEY(x) < KEYS && (dead[KEY(x)] & BIT(NUM(x))))
#define IS_DEAD(w)   DEAD(me.copy[w])
#define IS_KEY(k)    ((k) < KEYS)

/* ANY: some way satisfies P. PICK: set v to any way that does. */
#if N == 2
#define ANY(P)     (P(0) || P(1))
#define PICK(v, P) if :: P(0) -> v = 0 :: P(1) -> v = 1 fi
#elif N == 3
#define ANY(P)     (P(0) || P(1) || P(2))
#define PICK(v, P) if :: P(0) -> v = 0 :: P(1) -> v = 1 :: P(2) -> v = 2 fi
#else
#define ANY(P)     (P(0) || P(1) || P(2) || P(3))
#define PICK(v, P) if :: P(0) -> v = 0 :: P(1) -> v = 1 :: P(2) -> v = 2 :: P(3) -> v = 3 fi
#endif

/* ---- Properties and bookkeeping ---------------------------------------- */

inline invariant() {
#ifndef NO_INVARIANT
  for (i : 0 .. KEYS - 1) {
    lives = 0; movings = 0;
    for (j : 0 .. SLOTS - 1) {
      if
      :: slot[j] != EMPTY && KEY(slot[j]) == i ->
         /* A slow mover can put a dead pointer back, but only while the key is absent. */
         REQUIRE(pointers_current, NUM(slot[j]) == value[i] && unretired[i] == BIT(value[i]) ||
                                   DEAD(slot[j]) && value[i] == 0);
         lives = lives + (STATE(slot[j]) == LIVE);
         movings = movings + (STATE(slot[j]) == MOVING)
      :: else
      fi
    }
    REQUIRE(one_committed_slot, lives <= 1 && movings <= 1);
    REQUIRE(nothing_lost, lives + movings > 0 || (value[i] == 0 && unretired[i] == 0))
  }
#endif
  skip
}

/* Slot s has changed: everyone else's copy of it goes stale. */
inline count_change() {
#ifndef NO_COUNTER
  for (i : 0 .. CLIENTS - 1) {
    for (j : 0 .. N - 1) {
      if
      :: i != _pid && SLOT(client[i].key, j) == s && client[i].phase != Idle ->
         client[i].copy[j] = client[i].copy[j] | STALE
      :: else
      fi
    }
  }
#endif
  alone = (OBSERVER -> alone : 0)
}

/* A successful CAS on way w. */
inline store(w, word) {
  s = SLOT(me.key, w);
  slot[s] = word;
  me.copy[w] = slot[s];
  count_change()
}

/* The linearization point of a write. */
inline set_value(n) {
  value[me.key] = n;
  held = (client[0].phase != Idle && client[0].key == me.key -> held | BIT(n) : held)
}

inline retire(entry) {
  REQUIRE(retired_once, (unretired[me.key] & BIT(NUM(entry))) != 0);
  for (j : 0 .. SLOTS - 1) {
    REQUIRE(retired_unreachable, slot[j] == EMPTY || ENTRY(slot[j]) != ENTRY(entry))
  }
  unretired[me.key] = unretired[me.key] & ~BIT(NUM(entry))
}

/* Point way `at` to a new entry. */
inline publish() {
  taken = unretired[me.key] | 1;
#ifndef REUSE
  for (i : 0 .. CLIENTS - 1) {
    for (j : 0 .. N - 1) {
      x = client[i].copy[j];
      taken = (i != _pid && KEY(x) == me.key -> taken | BIT(NUM(x)) : taken)
    }
  }
#endif
#ifdef LOSS
  taken = taken | dead[me.key];
#endif
  x = 1;
  do :: taken & BIT(x) -> x++ :: else -> break od;
  REQUIRE(model_has_room, x < JUNK);
  unretired[me.key] = unretired[me.key] | BIT(x);
  set_value(x);
  store(me.at, LIVE | (me.key << 3) | x)
}

/* A key loses its value with the last pointer to its dead entry, whoever removes that. */
inline count_losses() {
#ifdef LOSS
  for (i : 0 .. KEYS - 1) {
    taken = 0;
    for (j : 0 .. SLOTS - 1) { taken = taken + (slot[j] != EMPTY && KEY(slot[j]) == i) }
    if
    :: taken == 0 && (dead[i] & BIT(value[i])) ->
       value[i] = 0; unretired[i] = 0;
       held = (client[0].phase != Idle && client[0].key == i -> held | BIT(0) : held)
    :: else
    fi
  }
#endif
  skip
}

/* Not part of the protocol: blank what no later step looks at, so that
   equivalent states coincide. */
#define c client[i]
#define RANK(n) (client[n].phase << 16 | client[n].action << 10 | client[n].key << 8 | \
                 client[n].at << 6 | client[n].to << 4 | client[n].todo)
#define SWAP(f) x = client[1].f; client[1].f = client[2].f; client[2].f = x
#define WILL_COMPARE(w) (c.phase == Scan -> !(c.todo & BIT(w)) : \
                        (c.phase == Copy -> w == c.to : w == c.at || (c.todo & BIT(w))))
inline tidy() {
  taken = 1 | BIT(value[client[0].key]);
  for (i : 0 .. CLIENTS - 1) {
#ifdef PRUNE
    for (j : 0 .. N - 1) {
      if
      :: (c.copy[j] & STALE) && WILL_COMPARE(j) ->
         c.phase = Idle; c.action = 0; c.key = 0; c.at = 0; c.to = 0; c.todo = 0
      :: else
      fi
    }
#endif
    for (j : 0 .. N - 1) {
      x = c.copy[j];
      if
      :: c.phase == Idle || (c.phase == Scan && (c.todo & BIT(j))) -> x = 0
      :: c.phase == Scan ->
         if
         :: (x & STALE) && STATE(x) != EMPTY && KEY(x) != c.key -> x = STALE | FOREIGN
         :: (x & STALE) && KEY(x) == c.key -> x = x - NUM(x)
         :: else
         fi
      :: c.phase == Copy && j == c.at -> skip       /* the pointer being moved */
      :: else ->
         if
         :: !(c.todo & BIT(j)) && j != c.at && !(c.action == Move && j == c.to) -> x = 0
         :: else -> x = (x & STALE -> STALE : x)    /* can only fail a comparison */
         fi
      fi;
      c.copy[j] = x;
      taken = (i == 0 -> taken | BIT(NUM(x)) : taken)
    }
  }
  held = (client[0].phase == Scan || client[0].action == Hit || client[0].action == Absent
          -> held & taken : 0);
#if defined(PRUNE) && CLIENTS == 3
  if                                /* clients 1 and 2 are interchangeable */
  :: RANK(1) > RANK(2) ->
     SWAP(phase); SWAP(action); SWAP(key); SWAP(at); SWAP(to); SWAP(todo);
     for (j : 0 .. N - 1) { SWAP(copy[j]) }
  :: else
  fi;
#endif
  skip
}
#undef c

inline end_attempt() {
  me.action = 0; me.at = 0; me.to = 0; me.todo = 0; me.phase = Idle
}

/* The operation returns, or the client crashes. */
inline done() {
  end_attempt();
  me.key = 0;
  alone = (OBSERVER -> 0 : alone)
}

/* Alone, a client needs at most: the attempt it was in, a repair, one more. */
inline retry() {
  if
#ifndef NO_PROGRESS
  :: OBSERVER && alone > 0 -> REQUIRE(obstruction_free, alone < 2); end_attempt()
#endif
  :: else -> done()                 /* same as starting a new operation */
  fi
}

/* ---- The protocol ------------------------------------------------------- */

/* BUMPS: the second batch is a fence. SKIPS: what a mutation leaves out of it. */
#if defined(NO_BUMP_INSERT)
#define BUMPS (me.action == Undo)
#elif defined(NO_BUMP_UNDO)
#define BUMPS (me.action == Insert)
#else
#define BUMPS (me.action == Insert || me.action == Undo)
#endif

#if defined(NO_CONFIRM_ABSENT)
#define SKIPS(w) (me.action == Absent)
#elif defined(NO_CONFIRM_HIT)
#define SKIPS(w) (me.action == Hit)
#elif defined(NO_CONFIRM_WRITE)
#define SKIPS(w) (me.action == Write)
#elif defined(NO_CONFIRM_MOVE)
#define SKIPS(w) (me.action == Move)
#elif defined(NO_CONFIRM_FINISH)
#define SKIPS(w) (me.action == Finish)
#elif defined(NO_REREAD_INSERT)
#define SKIPS(w) (me.action == Insert && !IS_EMPTY(w))
#elif defined(NO_REREAD_UNDO)
#define SKIPS(w) (me.action == Undo && !IS_EMPTY(w))
#else
#define SKIPS(w) false
#endif

/* One member of the first batch, the scan. A get, or a conditional put whose condition
   is false, may return any entry of its key that it sees. That is checked on
   the spot, which is the hardest case because `held` only grows. */
inline scan(w) {
  me.copy[w] = WORD(w);
  me.todo = me.todo & ~BIT(w);
  REQUIRE(linearizable, !OBSERVER || !IS_MINE(w) || (held & BIT(NUM(me.copy[w]))))
}

/* With REUSE, an entry whose slot has changed reads as junk with any key. */
#define SUSPECT(w) ((me.copy[w] & STALE) && !IS_EMPTY(w))
inline read_entries() {
#ifdef REUSE
  for (way : 0 .. N - 1) {
    if
    :: SUSPECT(way) -> me.copy[way] = STALE | FOREIGN
    :: SUSPECT(way) -> me.copy[way] = STALE | STATE(me.copy[way]) | (me.key << 3) | JUNK
    :: else
    fi
  }
#endif
  skip
}

/* Once the second batch has landed, reads return and writes go on to their CAS. */
inline after_confirm() {
  if
  :: me.todo == 0 && me.action == Hit ->
     REQUIRE(linearizable, (held & BIT(NUM(me.copy[me.at]))) != 0); done()
  :: me.todo == 0 && me.action == Absent ->
     REQUIRE(linearizable, (held & BIT(0)) != 0); done()
  :: me.todo == 0 && me.action != Hit && me.action != Absent -> me.phase = Commit
  :: else
  fi
}

/* The scan is complete: choose an operation and what it must do next. */
inline choose() {
  if
#ifdef REUSE
  /* the hit of scan(), which here has to be confirmed */
  :: OBSERVER && ANY(IS_MINE) -> me.action = Hit; PICK(me.at, IS_MINE)
#endif
  /* get, delete or put-if-version that finds nothing */
  :: OBSERVER && !ANY(IS_MINE) -> me.action = Absent
  /* put or put-if-absent that finds nothing */
  :: !ANY(IS_MINE) && ANY(IS_EMPTY) -> me.action = Insert; PICK(me.at, IS_EMPTY)
  /* ... and no room either: migrations, started at will below, make room */
  :: !ANY(IS_MINE) && !ANY(IS_EMPTY) -> done()
  /* put, delete, or put-if-version that finds its version */
  :: ANY(IS_LIVE) && !ANY(IS_MOVING) -> me.action = Write; PICK(me.at, IS_LIVE)
  /* migrate */
  :: ANY(IS_LIVE) && !ANY(IS_MOVING) && ANY(IS_EMPTY) ->
     me.action = Move; PICK(me.at, IS_LIVE); PICK(me.to, IS_EMPTY)
  /* any write or migration that meets a move repairs it first */
  :: ANY(IS_MOVING) ->
#ifdef NO_REPAIR
     retry()
#else
     me.action = (ANY(IS_LIVE) -> Finish : Undo); PICK(me.at, IS_MOVING)
#endif
  fi
}

inline decide() {
  if
#ifndef NO_PURGE
  :: ANY(IS_DEAD) -> me.action = Purge; PICK(me.at, IS_DEAD); me.phase = Commit
#endif
  :: else -> choose()
  fi;
  d_step {
    if
    :: me.phase == Scan ->
       me.phase = Confirm;
       if
       :: me.action == Absent -> me.todo = ALL
       :: me.action == Hit -> me.todo = BIT(me.at)
       :: else -> me.todo = ALL & ~BIT(me.at)
       fi;
       for (j : 0 .. N - 1) { me.todo = (SKIPS(j) -> me.todo & ~BIT(j) : me.todo) }
       after_confirm()
    :: else
    fi;
    skip
  }
}

/* One member of the second batch: a re-read, or in a fence a bump of an EMPTY
   slot. Giving up at the first failure loses no behaviour: a failure changes
   nothing, so it might as well have landed last. */
inline confirm(w) {
  if
  :: SAME(w) ->
     if :: BUMPS && IS_EMPTY(w) -> store(w, EMPTY) :: else fi;
     me.todo = me.todo & ~BIT(w);
     after_confirm()
  :: else -> retry()
  fi
}

/* The deciding CAS. `remove` tells a delete from an update. */
inline commit(remove) {
  x = me.copy[me.at];
  if
  :: !SAME(me.at) -> retry()
  :: else ->
     if
     :: me.action == Insert ->
        REQUIRE(linearizable, value[me.key] == 0);
        publish(); done()
     :: me.action == Write ->
        REQUIRE(linearizable, value[me.key] == NUM(x));
        WORD(me.at) = EMPTY; retire(x);     /* unlinked by this same CAS */
        if
        :: remove -> store(me.at, EMPTY); set_value(0)
        :: else -> publish()
        fi;
        done()
     :: me.action == Move ->
#ifndef NO_MARK
        store(me.at, MOVING | ENTRY(x));
#endif
        me.phase = Copy
     :: me.action == Purge -> store(me.at, EMPTY); done()
     :: me.action == Finish -> store(me.at, EMPTY); retry()
     :: me.action == Undo -> store(me.at, LIVE | ENTRY(x)); retry()
     fi
  fi
}

/* A move's second and third CAS; the first, the mark, is in commit(). */
inline move_copy() {
#ifdef LATE_DESTINATION
  me.copy[me.to] = (WORD(me.to) == EMPTY -> EMPTY : STALE);
#endif
  if
  :: SAME(me.to) ->
     store(me.to, LIVE | ENTRY(me.copy[me.at]));
     me.phase = Clear; me.action = 0; me.to = 0
  :: else -> retry()
  fi
}

inline move_clear() {
  if
  :: SAME(me.at) -> store(me.at, EMPTY); done()
  :: else -> retry()
  fi
}

active [CLIENTS] proctype Run() {
  byte way;
  do
  :: atomic {
       if
       :: me.phase == Idle || me.phase == Scan ->
          if
          :: me.phase == Idle ->
             if
             :: OBSERVER && alone > 0     /* the same key again */
             :: else -> if :: me.key = 0 :: IS_KEY(1) -> me.key = 1 :: IS_KEY(2) -> me.key = 2 fi
             fi;
             me.phase = Scan; me.todo = ALL;
             if :: OBSERVER -> held = BIT(value[me.key]); alone++ :: else fi
          :: else
          fi;
          PICK(way, PENDING);
          d_step { scan(way); skip }
          if :: me.todo == 0 -> read_entries(); decide() :: else fi
       :: me.phase == Confirm -> PICK(way, PENDING); d_step { confirm(way); skip }
       :: me.phase == Commit ->
          if :: way = 0 :: me.action == Write -> way = 1 fi;
          d_step { commit(way); count_losses(); invariant() }
       :: me.phase == Copy  -> d_step { move_copy(); invariant() }
       :: me.phase == Clear -> d_step { move_clear(); count_losses(); invariant() }
       :: me.phase != Idle  -> d_step { done() }            /* crash */
       fi;
       d_step { tidy(); way = 0 }
     }
  od
}

#ifdef LOSS
/* Each key loses a value at most once, at any moment. */
active proctype Lose() {
  byte k;
  do
  :: atomic {
       if :: k = 0 :: IS_KEY(1) -> k = 1 :: IS_KEY(2) -> k = 2 fi;
       d_step {
         if :: dead[k] == 0 && value[k] != 0 -> dead[k] = BIT(value[k]); alone = 0 :: else fi;
         k = 0
       }
     }
  od
}
#endif

#ifdef PRUNE
/* Stands in for the bumps of the attempts that PRUNE cut short. */
active proctype StrayBump() {
  byte target;
  do
  :: atomic {
       do :: target < SLOTS - 1 -> target++ :: break od;
       d_step {
         s = target; target = 0;
         if :: slot[s] == EMPTY -> count_change() :: else fi;
         tidy()
       }
     }
  od
}
#endif
