/*
 * How Nessie's index splits and merges, and how a home holds a key for a
 * transaction. docs/nessie-design.md describes it, and check.sh runs this model.
 *
 * There is one key, two segments of two ways, and a home that splits, merges
 * and holds for ever. The key belongs to segment 1 while the index is split.
 * One transition is one READ or one CAS, the members of a batch land in any
 * order, and anybody may stall anywhere. index.pml covers moves between ways and
 * races between writers, so here one client takes every step, and all other
 * writes are atomic.
 *
 * The counters of words and the turns of the shape are ideal: a change marks
 * the copies that clients hold as stale.
 *
 * Variant   OWNED             clients only read, and the home uses plain stores
 * Mutations (each must make spin report an error)
 *           NO_SHAPE_CHECK    a miss and an insert do not read the shape
 *           NO_TURNS          they compare only the key's segment
 *           NO_HOLD           a split copies the slots without holding them
 *           RELEASE_FIRST     it empties the old slot before the shape changes
 *           ZERO_IS_EMPTY     clients take memory that was given back for EMPTY
 *           IGNORE_HELD       clients take a HELD slot for another key's
 */

#define CLIENTS 1
#define EMPTY   0   /* 1 and 2 are LIVE words, with those values */
#define HELD    3
#define ZERO    4   /* memory that is out of use; this word has no counter */
#define IS_LIVE(word) ((word) == 1 || (word) == 2)

typedef Client {
  bit  segment;     /* by the shape that it last read */
  bit  turned;      /* the shape has changed since */
  byte copy[2];
  bit  stale[2];
  byte seen         /* ghost: the set of values that the key has had in this attempt */
};

byte   slot[4] = { EMPTY, EMPTY, ZERO, ZERO };
bit    split;
Client client[CLIENTS];
byte   value;       /* ghost: 0 for absent */

hidden byte i;
bit linearizable;
#define REQUIRE(condition) if :: (condition) :: else -> assert(linearizable) fi

#define me       client[_pid]
#define AT(w)    (2 * me.segment + (w))
#define SAME(w)  (me.copy[w] == slot[AT(w)] && (!me.stale[w] || me.copy[w] == ZERO))
#define FOUND    (IS_LIVE(me.copy[0]) || IS_LIVE(me.copy[1]))
#if defined(IGNORE_HELD)
#define BLOCKED(w) (me.copy[w] == ZERO)
#elif defined(ZERO_IS_EMPTY) || defined(OWNED)
#define BLOCKED(w) (me.copy[w] == HELD)
#else
#define BLOCKED(w) (me.copy[w] >= HELD)
#endif
#define VACANT(w) (me.copy[w] == EMPTY || me.copy[w] == ZERO)

inline store(at, word) {
  slot[at] = word;
  for (i : 0 .. CLIENTS - 1) {
    client[i].stale[(at) % 2] = client[i].stale[(at) % 2] || client[i].segment == (at) / 2
  }
  skip
}

inline set_value(n) {
  value = n;
  for (i : 0 .. CLIENTS - 1) {
    client[i].seen = (client[i].seen != 0 -> client[i].seen | 1 << value : 0)
  }
  skip
}

inline set_shape(is_split) {
  split = is_split;
  for (i : 0 .. CLIENTS - 1) { client[i].turned = 1 }
  skip
}

inline read_shape() {
#if defined(NO_TURNS)
  ok = ok && me.segment == split;
#elif !defined(NO_SHAPE_CHECK)
  ok = ok && !me.turned;
#endif
  next = split; fresh = 1; me.turned = 0
}

active [CLIENTS] proctype Clients() {
  byte todo, way;
  bit ok, next, fresh, inserts;
end:
  do
  :: d_step {
       me.segment = (fresh -> next : me.segment);
       me.seen = 1 << value; todo = 3; ok = 1; fresh = 0; next = 0; inserts = 0; way = 0
     }
     do
     :: d_step { todo & 1 -> me.copy[0] = slot[AT(0)]; me.stale[0] = 0; todo = todo - 1 }
     :: d_step { todo & 2 -> me.copy[1] = slot[AT(1)]; me.stale[1] = 0; todo = todo - 2 }
     :: todo == 0 -> break
     od;
     atomic {
       if
       :: FOUND ->                                        /* a get that hits */
          way = (IS_LIVE(me.copy[0]) -> 0 : 1);
          REQUIRE(me.seen & 1 << me.copy[way]);
          ok = 0
       :: BLOCKED(0) || BLOCKED(1) -> ok = 0; todo = 4
       :: !FOUND && !BLOCKED(0) && !BLOCKED(1) -> way = 2; todo = 7   /* a miss */
#ifndef OWNED
       :: FOUND && !BLOCKED(0) && !BLOCKED(1) ->          /* an update or an erasure */
          way = (IS_LIVE(me.copy[0]) -> 0 : 1); todo = 2 - way
       :: !FOUND && !BLOCKED(0) && !BLOCKED(1) && (VACANT(0) || VACANT(1)) ->
          way = (VACANT(0) -> 0 : 1); todo = 6 - way; inserts = 1
#endif
       fi
     }
     do
     :: d_step { todo & 1 -> ok = ok && SAME(0); todo = todo - 1;
                 if :: inserts && SAME(0) && VACANT(0) -> store(AT(0), EMPTY) :: else fi }
     :: d_step { todo & 2 -> ok = ok && SAME(1); todo = todo - 2;
                 if :: inserts && SAME(1) && VACANT(1) -> store(AT(1), EMPTY) :: else fi }
     :: d_step { todo & 4 -> read_shape(); todo = todo - 4 }
     :: todo == 0 -> break
     od;
     atomic {
       if
       :: ok && way == 2 -> REQUIRE(me.seen & 1)
       :: ok && way < 2 && SAME(way) ->
          REQUIRE(value == (inserts -> 0 : me.copy[way]));
          if
          :: d_step { set_value(value % 2 + 1); store(AT(way), value) }
          :: d_step { !inserts -> set_value(0); store(AT(way), EMPTY) }
          fi
       :: else
       fi;
       me.seen = 0; me.copy[0] = 0; me.copy[1] = 0; me.stale[0] = 0; me.stale[1] = 0
     }
  od
}

#define HOME(w) (2 * split + (w))

#ifndef OWNED
active proctype Others() {
  byte w;
end:
  do
  :: atomic {
       slot[HOME(0)] < HELD && slot[HOME(1)] < HELD ->
       if :: !IS_LIVE(slot[HOME(1)]) -> w = 0 :: !IS_LIVE(slot[HOME(0)]) -> w = 1 fi;
       REQUIRE(slot[HOME(w)] == value);
       if :: value == 0 -> store(HOME(1 - w), EMPTY) :: else fi;
       if :: set_value(value % 2 + 1) :: set_value(0) fi;
       store(HOME(w), value); w = 0
     }
  od
}
#endif

inline hold(at, kept) {
#ifdef NO_HOLD
  kept = slot[at]
#else
  d_step { kept = slot[at]; store(at, HELD) }
#endif
}

/* A CAS that expects what the home has just read, and assumes that nobody else writes there. */
inline fill(at, word) {
  expected = slot[at];
  d_step { if :: slot[at] == expected -> store(at, word) :: else fi; expected = 0 }
}

active proctype Home() {
  byte a, b, expected, w;
end:
  do
#ifdef OWNED
  :: atomic {                                             /* a write */
       w = (IS_LIVE(slot[HOME(1)]) -> 1 : 0);
       if :: set_value(value % 2 + 1) :: set_value(0) fi;
       store(HOME(w), value); w = 0
     }
  :: !split ->
     w = (IS_LIVE(slot[1]) -> 1 : 0);
     d_step { store(2 + w, slot[w]) }
#ifdef RELEASE_FIRST
     d_step { store(w, EMPTY) } d_step { set_shape(1); w = 0 }
#else
     d_step { set_shape(1) } d_step { store(w, EMPTY); w = 0 }
#endif
  :: split ->
     if :: w = 0 :: w = 1 fi;
     d_step { store(w, value) }
     d_step { set_shape(0); w = 0 }
     d_step { store(2, ZERO) } d_step { store(3, ZERO) }
#else
  :: !split ->
     hold(0, a); hold(1, b);
     fill(2, a); fill(3, b);
#ifdef RELEASE_FIRST
     d_step { store(0, EMPTY) } d_step { store(1, EMPTY) } d_step { set_shape(1); a = 0; b = 0 }
#else
     d_step { set_shape(1) } d_step { store(0, EMPTY) } d_step { store(1, EMPTY); a = 0; b = 0 }
#endif
  :: split ->
     d_step { store(0, HELD) } d_step { store(1, HELD) }
     d_step { a = slot[2]; store(2, HELD) } d_step { b = slot[3]; store(3, HELD) }
     d_step { set_shape(0); a = (IS_LIVE(a) -> a : b); b = 0 }
     if
     :: d_step { store(0, a) } d_step { store(1, EMPTY); a = 0 }
     :: d_step { store(0, EMPTY) } d_step { store(1, a); a = 0 }
     fi;
     if :: d_step { store(2, ZERO); store(3, ZERO) } :: skip fi
  :: /* A transaction. It gets its slot by a client's steps, which are taken here as one. */
     d_step {
       w = (IS_LIVE(slot[HOME(1)]) -> 1 : 0);
       a = slot[HOME(w)];
       REQUIRE(a == value);
       if :: a == EMPTY -> store(HOME(1), EMPTY) :: else fi;
       store(HOME(w), HELD)
     }
     atomic {
       REQUIRE(a == value);
       if :: skip :: set_value(value % 2 + 1) :: set_value(0) fi;
       store(HOME(w), value); a = 0; w = 0
     }
#endif
  od
}
