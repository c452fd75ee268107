CREATE EXTENSION postgis;
CREATE TABLE shape (id int PRIMARY KEY, g geometry);
INSERT INTO shape VALUES
    (1, 'POINT(1 2)'), (2, 'srid=3857;MultiPoint(1 2, 3 4)'), (3, 'LINESTRING(0 0,3 4,3 8)'),
    (4, 'POLYGON((0 0,4 0,4 4,0 4,0 0),(1 1,2 1,2 2,1 2,1 1))'), (5, 'MULTILINESTRING((0 0,0 1),(2 2,2 5))'),
    (6, 'MULTIPOLYGON(((0 0,2 0,2 2,0 2,0 0)),((4 4,6 4,6 6,4 6,4 4)))'), (7, 'POINT EMPTY'), (8, 'POLYGON EMPTY'),
    (9, 'SRID=4326;GEOMETRYCOLLECTION(POINT(1 2),LINESTRING(0 0,0 1),POINT EMPTY)'), (10, '0101000000000000000000F03F0000000000000040');
SELECT g, ST_AsText(g), ST_AsEWKT(g), ST_AsGeoJSON(g), ST_AsBinary(g, 'XDR') FROM shape ORDER BY id;
SELECT GeometryType(g), ST_GeometryType(g), ST_SRID(g), ST_IsEmpty(g), ST_Dimension(g), ST_NPoints(g), ST_NumGeometries(g), ST_Area(g), ST_Length(g), ST_Perimeter(g),
    ST_XMin(g), ST_YMax(g), ST_AsText(ST_Envelope(g)), ST_AsText(ST_Centroid(g), 6), ST_AsText(ST_Multi(g)), ST_AsText(ST_GeometryN(g, 2)) FROM shape ORDER BY id;
SELECT bool_and(ST_GeomFromEWKB(ST_AsEWKB(g)) = g AND ST_GeomFromWKB(ST_AsBinary(g, 'XDR'), ST_SRID(g)) = g AND ST_AsText(ST_GeomFromGeoJSON(ST_AsGeoJSON(g))) = ST_AsText(g)) FROM shape;
SELECT ST_AsText('POINT(1e15 1e-8)'), ST_AsText('POINT(123456789012345678 0.00000001234)'), ST_AsText('POINT(0.1234567890123456789 -0)'), ST_AsText('POINT(1.26 -0.0001)'::geometry, 1);
SELECT ST_AsEWKT(ST_Point(1, 2, 4326)), ST_X(ST_MakePoint(1, 2)), ST_AsEWKT(ST_MakeEnvelope(0, 0, 2, 1, 3857)), ST_AsText(ST_Expand(ST_Point(1, 1), 2)), ARRAY[ST_Point(1, 2), NULL], ST_Point(1, 2, 4326)::jsonb;
SELECT ST_AsText(ST_MakeLine(ST_Point(n, n * n) ORDER BY n)), ST_AsText(ST_Collect(ST_Point(n, 0) ORDER BY n)) FROM generate_series(1, 3) n;
SELECT ST_AsText(ST_StartPoint(g)), ST_AsText(ST_EndPoint(g)), ST_AsText(ST_PointN(g, 2)), ST_AsText(ST_MakePolygon(ST_MakeLine(g, ST_StartPoint(g)))) FROM shape WHERE id = 3;
SELECT ST_AsText(mercator, 3), ST_AsText(ST_Transform(mercator, 4326), 9) FROM ST_Transform(ST_Point(-3.19, 55.95, 4326), 3857) mercator;
SELECT ST_IsValid(g) FROM shape WHERE id IN (4, 6) ORDER BY id;

SELECT a.id, b.id, ST_Relate(a.g, b.g), ST_Intersects(a.g, b.g), ST_Contains(a.g, b.g), ST_Within(a.g, b.g), ST_Covers(a.g, b.g), ST_Touches(a.g, b.g), ST_Crosses(a.g, b.g),
    ST_Overlaps(a.g, b.g), ST_Equals(a.g, b.g), a.g && b.g, a.g ~ b.g, round(ST_Distance(a.g, b.g)::numeric, 9), ST_DWithin(a.g, b.g, 0.5)
    FROM shape a, shape b WHERE a.id IN (1, 3, 4, 5, 6) AND b.id IN (1, 3, 4, 5, 6) ORDER BY 1, 2;
SELECT ST_Intersects(g, 'POINT(1 2)'), ST_Contains(g, g), ST_Equals(g, g), ST_Distance(g, 'POINT(1 2)'), ST_DWithin(g, g, 1), g && g FROM shape WHERE id = 7;

CREATE TABLE typed (spot geometry(Point, 4326), parts geometry(MultiPolygon), place geography(Point), anywhere geography);
SELECT format_type(atttypid, atttypmod), atttypmod FROM pg_attribute WHERE attrelid = 'typed'::regclass AND attnum > 0 ORDER BY attnum;
INSERT INTO typed VALUES ('POINT(1 2)', 'POLYGON((0 0,1 0,1 1,0 0))', ST_Point(1, 2), 'POINT(190 100)');
SELECT ST_AsEWKT(spot), ST_AsEWKT(parts), ST_AsEWKT(place), ST_AsText(anywhere) FROM typed;
INSERT INTO typed (spot) VALUES ('LINESTRING(0 0,1 1)');
INSERT INTO typed (spot) VALUES ('SRID=3857;POINT(0 0)');
SELECT 'POINT(1 1)'::geometry(blob);

-- On the globe, in metres: across the date line, over a pole, and in a hole.
CREATE TABLE region (id int, g geography);
INSERT INTO region VALUES (1, 'POINT(-3.19 55.95)'), (2, 'POINT(179.5 10)'), (3, 'LINESTRING(170 5,-170 15)'), (4, 'POLYGON((0 80,120 80,-120 80,0 80))'),
    (5, 'POLYGON((-10 50,5 50,5 60,-10 60,-10 50),(-4 55,-2 55,-2 57,-4 57,-4 55))'), (6, 'POINT(30 89)'), (7, 'MULTIPOINT(0 52,100 -20)'), (8, 'LINESTRING(-179 0,-179 30)');
SELECT id, round(ST_Length(g)::numeric, 2), round(ST_Length(g, false)::numeric, 2), round(ST_Perimeter(g)::numeric, 2), round(ST_Area(g)::numeric, -2) FROM region ORDER BY id;
SELECT a.id, b.id, round(ST_Distance(a.g, b.g)::numeric, 1), round((a.g <-> b.g)::numeric, 1), ST_Intersects(a.g, b.g), ST_DWithin(a.g, b.g, 100000)
    FROM region a, region b WHERE a.id < b.id ORDER BY 1, 2;
SELECT ST_Covers(a.g, b.g), round(ST_DistanceSphere(b.g::geometry, ST_Point(0, 0, 4326))::numeric, 2) FROM region a, region b WHERE a.id = 4 AND b.id IN (1, 6) ORDER BY b.id;

CREATE INDEX region_g ON region USING gist (g);
DELETE FROM shape WHERE ST_SRID(g) <> 0;
CREATE INDEX shape_g ON shape USING gist (g);
SELECT indexdef FROM pg_indexes WHERE indexname LIKE '%\_g' ORDER BY 1;
SET enable_seqscan = off;
SELECT id FROM shape WHERE g && ST_MakeEnvelope(3.5, 3.5, 9, 9) ORDER BY id;
SELECT id FROM shape WHERE ST_Contains(g, 'POINT(5 5)') OR ST_DWithin('POINT(2 6)', g, 1) ORDER BY id;
SELECT id, round((g <-> 'POINT(7 3)')::numeric, 9) FROM shape WHERE id < 7 ORDER BY g <-> 'POINT(7 3)' LIMIT 3;
SELECT id FROM region WHERE ST_DWithin(g, 'POINT(-179.9 10)', 120000) ORDER BY id;
SELECT id FROM region WHERE ST_Intersects(g, 'POINT(0 90)'::geography);
SELECT id FROM region ORDER BY g <-> 'POINT(60 70)' LIMIT 3;
