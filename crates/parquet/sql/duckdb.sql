-- Names the tables for DuckDB. First say where the export is: SET VARIABLE whyslow = 'OUT'
CREATE OR REPLACE TEMPORARY VIEW profiles AS
SELECT * FROM read_parquet(getvariable('whyslow') || '/profiles/*/*.parquet', hive_partitioning = true, union_by_name = true);
CREATE OR REPLACE TEMPORARY VIEW functions AS
SELECT * FROM read_parquet(getvariable('whyslow') || '/functions/*/*.parquet', hive_partitioning = true, union_by_name = true);
CREATE OR REPLACE TEMPORARY VIEW stacks AS
SELECT * FROM read_parquet(getvariable('whyslow') || '/stacks/*/*.parquet', hive_partitioning = true, union_by_name = true);
