-- Names the tables for Spark. First say where the export is: SET whyslow = OUT
CREATE OR REPLACE TEMPORARY VIEW profiles USING parquet OPTIONS (path '${whyslow}/profiles', mergeSchema 'true');
CREATE OR REPLACE TEMPORARY VIEW functions USING parquet OPTIONS (path '${whyslow}/functions', mergeSchema 'true');
CREATE OR REPLACE TEMPORARY VIEW stacks USING parquet OPTIONS (path '${whyslow}/stacks', mergeSchema 'true');
