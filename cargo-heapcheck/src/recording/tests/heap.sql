-- A server and its worker, recorded for one second.

INSERT INTO recording VALUES
    ('0.1.0', 'cargo heapcheck loop --record heap.db', '2026-01-02T03:04:05Z', 1000000000, 1000000, 1, 1);

INSERT INTO processes VALUES
    (1, 'requests', 'server', 100, 1000000, 1000000000, 0, NULL),
    (2, 'requests', 'worker', 101, 200000000, 800000000, NULL, NULL);

INSERT INTO locations VALUES
    (1, 'std::rt::lang_start', '/rustc/0123/library/std/src/rt.rs', 206, NULL, 'server', 16, 'runtime'),
    (2, 'server::main', 'src/main.rs', 10, 'serve(&mut cache);', 'server', 32, 'user'),
    (3, 'server::remember', 'src/cache.rs', 21, 'entries.push(entry);', 'server', 48, 'user'),
    (4, 'alloc::raw_vec::finish_grow', '/rustc/0123/library/alloc/src/raw_vec.rs', 7, NULL, 'server', 64, 'runtime'),
    (5, 'server::parse', 'src/parse.rs', 5, 'let name = text.to_owned();', 'server', 80, 'user'),
    (6, 'codec::decode', '/cargo/registry/src/index/codec-1.0.0/src/lib.rs', 90, NULL, 'server', 96, 'library'),
    (7, NULL, NULL, NULL, NULL, 'libz.so.1', 112, 'library');

INSERT INTO frames VALUES
    (1, NULL, 1), (2, 1, 2), (3, 2, 3), (4, 3, 4), (5, 2, 5), (6, 5, 6), (7, 6, 7);

INSERT INTO sites VALUES
    (1, 1, 4, 3, 'Vec<Entry>', 0, 0, 0, 0),
    (2, 1, 5, 5, 'String', 0, 0, 0, 0),
    (3, 1, 6, 5, 'void*', 0, 0, 0, 0),
    (4, 2, 7, 5, 'void*', 0, 0, 0, 0),
    (5, 2, 5, 5, 'String', 0, 0, 0, 0);

INSERT INTO allocations VALUES
    (1, 1, 0x9000, 32768, 10000000, 990000000, 0, 14000.0, 7),
    (2, 2, 0x100, 12, 20000000, 980000000, 0, 11.76, 0),
    (3, 2, 0x120, 12, 400000000, 600000000, 0, 7.2, 0),
    (4, 3, 0x20000, 65536, 50000000, 250000000, 1, 16384.0, 0),
    (5, 3, 0x20000, 4000, 500000000, 450000000, 1, 1800.0, 0),
    (6, 4, 0x500, 300, 250000000, 550000000, 0, 165.0, 0),
    (7, 5, 0x700, 20, 300000000, 5000000, 1, 0.1, 0);

INSERT INTO earlier_states VALUES
    (1, 10000000, 20000000, 1, 0x1000, 256),
    (1, 20000000, 40000000, 1, 0x1200, 512),
    (1, 40000000, 80000000, 1, 0x1600, 1024),
    (1, 80000000, 160000000, 1, 0x2000, 2048),
    (1, 160000000, 320000000, 1, 0x3000, 4096),
    (1, 320000000, 480000000, 1, 0x4000, 8192),
    (1, 480000000, 640000000, 1, 0x6000, 16384);

INSERT INTO short_allocations VALUES (2, 1000, 24000, 0.012, 700, 0.00002, 8, 40, 30000000, 900000000);

INSERT INTO snapshots VALUES
    (1, 'end', 1, 1000000000), (2, 'first', 1, 100000000), (3, 'last', 1, 700000000),
    (4, 'end', 2, 800000000), (5, 'last', 2, 700000001);

INSERT INTO snapshot_sizes VALUES
    (1, 1, 32768, 1), (1, 2, 12, 2),
    (2, 1, 2048, 1), (2, 2, 12, 1), (2, 3, 65536, 1),
    (3, 1, 32768, 1), (3, 2, 12, 2), (3, 3, 4000, 1),
    (4, 4, 300, 1),
    (5, 4, 300, 1);

INSERT INTO contents VALUES (3, 0x100, CAST('hello, world' AS BLOB));

INSERT INTO timeline VALUES
    (1, 10000000, 50000000, 1036, 1036, 302, 14011.76),
    (1, 50000000, 300000000, 69644, 69644, 301, 16384.0),
    (1, 300000000, 500000000, 16408, 16408, 201, 7.2),
    (1, 500000000, 950000000, 36792, 36832, 201, 1800.0),
    (1, 950000000, 950200000, 32792, 32792, 0, 0.0),
    (2, 250000000, 310000000, 300, 320, 2, 165.1);

INSERT INTO lifespans VALUES
    (1, 384, 600), (1, 512, 400), (1, 201326592, 1), (1, 402653184, 1), (1, 536870912, 1), (1, 805306368, 2),
    (2, 4194304, 1), (2, 536870912, 1);

INSERT INTO notable SELECT id FROM allocations;

UPDATE sites SET (allocations, bytes, weight, longest) = (
    SELECT sum(allocations), sum(bytes), sum(weight), max(longest) FROM (
        SELECT site, 1 AS allocations, size AS bytes, weight, lifespan AS longest FROM allocations
        UNION ALL SELECT site, allocations, bytes, weight, longest FROM short_allocations
    ) WHERE site = sites.id
);
