-- Times are nanoseconds since the recording began. Weights are bytes times seconds.

CREATE TABLE recording (
    heapcheck TEXT NOT NULL,         -- the version that wrote it
    command TEXT NOT NULL,
    started TEXT NOT NULL,           -- in UTC, as in RFC 3339
    duration INTEGER NOT NULL,
    threshold INTEGER NOT NULL,      -- every allocation that lives this long is in `allocations`
    has_contents INTEGER NOT NULL,
    is_complete INTEGER NOT NULL     -- 0 while it is written, and if the command was killed
);

-- From a `fork` or an `exec` to the next `exec` or to the end.
CREATE TABLE processes (
    id INTEGER PRIMARY KEY,
    check_name TEXT NOT NULL,
    name TEXT NOT NULL,
    pid INTEGER NOT NULL,
    started INTEGER NOT NULL,
    ended INTEGER,
    exit INTEGER,                    -- what it passed to `exit`
    fault TEXT                       -- why its record stops early
);

CREATE TABLE locations (
    id INTEGER PRIMARY KEY,
    function TEXT,
    file TEXT,
    line INTEGER,
    source TEXT,                     -- the text of that line
    module TEXT,
    offset INTEGER NOT NULL,         -- of the call, in its module
    origin TEXT NOT NULL             -- user, library or runtime
);

-- A stack is a frame and its callers. Inlined calls are frames too. A caller has a lower id.
CREATE TABLE frames (
    id INTEGER PRIMARY KEY,
    caller INTEGER REFERENCES frames,
    location INTEGER NOT NULL REFERENCES locations
);

-- A stack that allocates, in one process. Its totals include the short allocations.
CREATE TABLE sites (
    id INTEGER PRIMARY KEY,
    process INTEGER NOT NULL REFERENCES processes,
    frame INTEGER REFERENCES frames,
    lead INTEGER REFERENCES locations, -- the innermost of the user's own code
    type TEXT NOT NULL,
    allocations INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    weight REAL NOT NULL,
    longest INTEGER NOT NULL           -- lifespan
);

-- A block's whole life. Its site, address and size are those after its last `realloc`.
CREATE TABLE allocations (
    id INTEGER PRIMARY KEY,
    site INTEGER NOT NULL REFERENCES sites,
    address INTEGER NOT NULL,
    size INTEGER NOT NULL,
    allocated INTEGER NOT NULL,
    lifespan INTEGER NOT NULL,       -- until it was freed, its process ended, or the row was written
    is_freed INTEGER NOT NULL,
    weight REAL NOT NULL,
    reallocations INTEGER NOT NULL
);

-- What an allocation was until a `realloc`: its first 32 states, and later ones that lasted as long
-- as the threshold or are in a snapshot.
CREATE TABLE earlier_states (
    allocation INTEGER NOT NULL REFERENCES allocations,
    since INTEGER NOT NULL,
    until INTEGER NOT NULL,
    site INTEGER NOT NULL REFERENCES sites,
    address INTEGER NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (allocation, since)
) WITHOUT ROWID;

-- The sums of the allocations that were freed within the threshold and are in no snapshot.
CREATE TABLE short_allocations (
    site INTEGER PRIMARY KEY REFERENCES sites,
    allocations INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    weight REAL NOT NULL,
    longest INTEGER NOT NULL,
    heaviest REAL NOT NULL,
    smallest INTEGER NOT NULL,
    largest INTEGER NOT NULL,
    first_allocated INTEGER NOT NULL,
    last_freed INTEGER NOT NULL
);

-- A snapshot of several processes is one row for each, with one name. Its blocks are the allocations
-- that are live at its time. Each process has one named `end`.
CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    process INTEGER NOT NULL REFERENCES processes,
    time INTEGER NOT NULL
);

CREATE TABLE snapshot_sizes (
    snapshot INTEGER NOT NULL REFERENCES snapshots,
    site INTEGER NOT NULL REFERENCES sites,
    size INTEGER NOT NULL,
    blocks INTEGER NOT NULL,
    PRIMARY KEY (snapshot, site, size)
) WITHOUT ROWID;

-- Only with --record-contents: the first 64 KiB of each block.
CREATE TABLE contents (
    snapshot INTEGER NOT NULL REFERENCES snapshots,
    address INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (snapshot, address)
);

-- The footprint, in steps of 1/4,096 of the process's age or 0.1 ms. A step without a row changed nothing.
CREATE TABLE timeline (
    process INTEGER NOT NULL REFERENCES processes,
    since INTEGER NOT NULL,
    until INTEGER NOT NULL,
    live INTEGER NOT NULL,           -- bytes at its end
    peak INTEGER NOT NULL,
    allocations INTEGER NOT NULL,    -- that began in it
    weight REAL NOT NULL,            -- of those
    PRIMARY KEY (process, since)
) WITHOUT ROWID;

-- Resident memory, without the tracer's own. Recordings of earlier releases lack this table.
CREATE TABLE resident (
    process INTEGER NOT NULL REFERENCES processes,
    time INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (process, time)
) WITHOUT ROWID;

-- What a scan has found of the heaviest sites. Recordings of earlier releases lack this table.
CREATE TABLE holders (
    site INTEGER NOT NULL REFERENCES sites,
    time INTEGER NOT NULL,
    path TEXT NOT NULL,              -- to most of its reachable blocks; empty if it has none
    is_approximate INTEGER NOT NULL,
    lost INTEGER NOT NULL,           -- bytes
    PRIMARY KEY (site, time)
) WITHOUT ROWID;

-- What each site had live when its process held most. Recordings of earlier releases lack this table.
CREATE TABLE peaks (
    process INTEGER NOT NULL REFERENCES processes,
    site INTEGER NOT NULL REFERENCES sites,
    time INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    blocks INTEGER NOT NULL,
    PRIMARY KEY (process, site)
) WITHOUT ROWID;

-- All allocations by lifespan, in two classes for each doubling.
CREATE TABLE lifespans (
    process INTEGER NOT NULL REFERENCES processes,
    least INTEGER NOT NULL,
    allocations INTEGER NOT NULL,
    PRIMARY KEY (process, least)
) WITHOUT ROWID;

-- The top 200 by weight, by size and by lifespan, of all allocations and of those never freed.
CREATE TABLE notable (allocation INTEGER PRIMARY KEY REFERENCES allocations);

-- Samples of `probe`, by stack.
CREATE TABLE samples (
    frame INTEGER REFERENCES frames,
    unit TEXT NOT NULL,
    count INTEGER NOT NULL
);
