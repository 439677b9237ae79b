/* Reading a table while it changes, as docs/tables-design.md describes it.
 *
 * Three keys lie in two meganodes, each on its own shard. A writer, whose table record may be of
 * any age, puts and erases keys. A slice moves to the second meganode and back by two-phase commit.
 * The first shard's leaf splits, and later the new leaf is freed and its cell used again. A reader,
 * whose caches date from the start, makes one get or one scan by one-sided reads. What it finds for
 * each key, absence included, must be something that the key held while it read.
 *
 * Each switch removes a safeguard:
 *   NO_CHECKSUM     a torn leaf is taken for whole
 *   NO_GENERATION   a cell that has been used again is taken for the leaf
 *   NO_FENCE        a leaf is believed about keys that it no longer has
 *   NO_CONFIRM      a miss or a page is believed without the meganode's record
 *   EARLY_CONFIRM   the record is confirmed before the leaf is read
 *   NO_CLIP         a page goes on past the end of its meganode
 *   NO_HELD_ENTRY   an entry that is to move stays readable at its old place
 *   NO_COVERAGE     a home writes a key that its meganode does not have
 *   NO_WAIT         a home writes while the meganode's record is held
 *   NO_RANGE_CHECK  a slice moves though it has been written since it was copied
 * REACH asserts that no reader ends after the slice has come back, to show that one does.
 */

#define KEYS 3
#ifndef WRITES
#define WRITES 1
#endif
#define ABSENT 0
#define HELD 7

/* What each key holds, and a bit for each value that it has held since the reader began */
byte truth[KEYS], held_since[KEYS];
bool reading;

/* The table's record: the second meganode starts at `boundary` */
byte boundary = KEYS;

/* Each meganode's record and entries */
byte low[2], high[2], version[2];
bool record_held[2];
byte entry[2 * KEYS];
#define at(m, k) entry[(m) * KEYS + (k)]
#define covers(m, k) (low[m] <= (k) && (k) < high[m])

/* The first shard's leaves. The second one has the keys from `fence` on, while it is in use. A
 * stamp stands for the checksum, and changes with the leaf's fences. */
byte fence = KEYS, stamp, generation;
bool reused;

byte writes, moves;

#ifdef NO_COVERAGE
#define may_have(m, k) true
#else
#define may_have(m, k) covers(m, k)
#endif
#ifdef NO_WAIT
#define waits(m) false
#else
#define waits(m) record_held[m]
#endif

proctype writer() {
  byte m, k;
end:
  do
  :: atomic {
       writes < WRITES;
       if :: m = 0 :: m = 1 fi;
       if :: k = 1 :: k = 2 fi;
       if
       :: at(m, k) != HELD && may_have(m, k) && !waits(m) ->
          writes++;
          if :: truth[k] = 1 + writes :: truth[k] = ABSENT fi;
          at(m, k) = truth[k];
          if :: reading -> held_since[k] = held_since[k] | 1 << truth[k] :: else fi
       :: else
       fi;
       m = 0; k = 0
     }
  od
}

/* The slice is the keys from 1 on. */
#define each_of_slice(statement) k = 1; statement; k = 2; statement; k = 0

proctype mover() {
  byte from, k, copy[KEYS];
  bool source_done, destination_done;
  do
  :: d_step { moves < 2; each_of_slice(copy[k] = at(from, k)) }
     d_step {  /* The destination prepares. */
       record_held[1 - from] = true;
       each_of_slice(at(1 - from, k) = (copy[k] != ABSENT -> HELD : at(1 - from, k)))
     }
     if
#ifndef NO_RANGE_CHECK
     :: d_step {  /* The source refuses. */
          copy[1] != at(from, 1) || copy[2] != at(from, 2);
          record_held[1 - from] = false;
          each_of_slice(at(1 - from, k) = ABSENT)
        }
#endif
     :: d_step {  /* The source prepares. */
#ifndef NO_RANGE_CHECK
          copy[1] == at(from, 1) && copy[2] == at(from, 2);
#endif
          record_held[from] = true;
#ifndef NO_HELD_ENTRY
          each_of_slice(at(from, k) = (copy[k] != ABSENT -> HELD : at(from, k)))
#endif
        }
        /* The shards commit in any order, and each publishes its record before its entries. */
        do
        :: d_step { boundary == (from == 0 -> KEYS : 1); boundary = (from == 0 -> 1 : KEYS) }
        :: d_step {
             record_held[0];
             high[0] = (from == 0 -> 1 : KEYS); version[0]++; record_held[0] = false
           }
        :: d_step {
             record_held[1];
             low[1] = (from == 0 -> 1 : KEYS); version[1]++; record_held[1] = false
           }
        :: d_step {
             !record_held[from] && !source_done;
             each_of_slice(at(from, k) = (copy[k] != ABSENT -> ABSENT : at(from, k)));
             source_done = true
           }
        :: d_step {
             !record_held[1 - from] && !destination_done;
             each_of_slice(at(1 - from, k) = (copy[k] != ABSENT -> copy[k] : at(1 - from, k)));
             destination_done = true
           }
        :: atomic {
             source_done && destination_done && boundary == (from == 0 -> 1 : KEYS);
             source_done = false; destination_done = false; from = 1 - from; moves++;
             break
           }
        od
     fi
  :: moves == 2 -> break
  od
}

proctype tree() {
  d_step { fence = 2; stamp++ }
  d_step { fence = KEYS; stamp++; generation++; reused = true }
}

inline refresh() {
  cached_boundary = boundary;
  cached_fence = fence;
  cached_generation = generation
}

/* Reads the meganode's record, unless it is held. */
inline read_record() {
  !record_held[m];
  cached_low[m] = low[m]; cached_high[m] = high[m]; cached_version[m] = version[m]
}

#define confirmed (!record_held[m] && version[m] == cached_version[m])
#define in_leaf(k) (m == 1 || (second -> !reused && (k) >= fence : (k) < fence))

proctype reader() {
  byte cached_boundary = KEYS, cached_fence = KEYS, cached_generation;
  byte cached_low[2], cached_high[2], cached_version[2];
  byte next, m, k, page_end, seen_stamp, seen[KEYS];
  bool scans, second, sound, possible;
  atomic {
    cached_low[1] = KEYS; cached_high[0] = KEYS; cached_high[1] = KEYS;
    if :: refresh() :: skip fi
  }
  atomic {
    reading = true;
    held_since[0] = 1 << truth[0]; held_since[1] = 1 << truth[1]; held_since[2] = 1 << truth[2];
    if :: scans = true :: next = 1 :: next = 2 fi
  }
again:
  atomic {
    m = (next >= cached_boundary -> 1 : 0);
    if
    :: cached_low[m] <= next && next < cached_high[m]
    :: else -> read_record(); refresh(); goto again
    fi
  }
#ifdef EARLY_CONFIRM
  atomic { if :: confirmed :: else -> read_record(); refresh(); goto again fi }
#endif
  d_step {  /* The leaf's head. A cell that is used again has a node with any fences and no keys. */
    second = m == 0 && next >= cached_fence;
    seen_stamp = stamp;
    page_end = (m == 0 && !second -> fence : KEYS);
    sound = true;
#ifdef NO_FENCE
    page_end = (m == 0 && !second -> cached_fence : KEYS);
#endif
#ifndef NO_GENERATION
    sound = !second || generation == cached_generation;
#endif
  }
  atomic {  /* Its body */
    for (k : 0 .. KEYS - 1) { seen[k] = (in_leaf(k) -> at(m, k) : ABSENT) }
#ifndef NO_CHECKSUM
    sound = sound && (m == 1 || seen_stamp == stamp);
#endif
    sound = sound && next < page_end;
#ifndef NO_CLIP
    page_end = (cached_high[m] < page_end -> cached_high[m] : page_end);
#endif
    page_end = (scans -> page_end : next + 1);
    /* A HELD key is for the home to answer, which does so once the hold has ended. */
    for (k : next .. page_end - 1) { sound = sound && seen[k] != HELD }
    k = 0; seen_stamp = 0; second = false
  }
  atomic {
#if !defined(NO_CONFIRM) && !defined(EARLY_CONFIRM)
    sound = sound && (confirmed || (!scans && seen[next] != ABSENT));
#endif
    if
    :: sound ->
       for (k : next .. page_end - 1) {
         possible = (held_since[k] >> seen[k] & 1);
         assert(possible)
       }
       next = (scans -> page_end : KEYS)
    :: else
    fi;
    k = 0; page_end = 0; possible = false; seen[0] = 0; seen[1] = 0; seen[2] = 0;
    if
    :: next == KEYS
    :: next < KEYS && sound -> goto again
    :: else -> read_record(); refresh(); goto again
    fi;
#ifdef REACH
    bool unreached = moves < 2;
    assert(unreached);
#endif
    reading = false; held_since[0] = 0; held_since[1] = 0; held_since[2] = 0
  }
}

init {
  atomic {
    high[0] = KEYS; low[1] = KEYS; high[1] = KEYS;
    truth[0] = 1; truth[2] = 1; at(0, 0) = 1; at(0, 2) = 1;
    run writer(); run mover(); run tree(); run reader()
  }
}
