import { FIND_OPERATORS, NO_TRANSACTION_TIMEOUT, TEXT_SETTINGS } from "./replay-catalog.ts";

const RECEIPTS_COMMENT = "splitguard replay receipts, format 1";

/**
 * Receipts are lines in a large object: that takes no privilege and no schema, and no publication carries it to a
 * subscriber that lacks a table for it. Only those of roles that may replay are believed.
 */
export const RECEIPTS = `SELECT DISTINCT receipt FROM pg_largeobject_metadata m
  JOIN pg_description ON objoid = m.oid AND classoid = 'pg_largeobject'::regclass AND description = '${RECEIPTS_COMMENT}',
  string_to_table(CASE WHEN has_parameter_privilege(lomowner, 'session_replication_role', 'SET')
    THEN convert_from(lo_get(m.oid), 'UTF8') END, chr(10)) AS receipt`;

/**
 * What each database's part of a script starts with. It all lives in the session's temporary schema.
 * The lock timeout is below the default deadlock_timeout, so that the replay gives way before the application has to.
 */
export const RUNTIME = `${TEXT_SETTINGS}
SET session_replication_role = replica; -- the effects of triggers and cascades are among the rows already
SET row_security = off; SET lock_timeout = '900ms'; SET statement_timeout = 0; SET jit = off;
SET client_min_messages = warning;
SET default_transaction_isolation = 'read committed'; -- a check must see what was committed while it waited
${NO_TRANSACTION_TIMEOUT}
${FIND_OPERATORS}
DO $$ BEGIN
  IF NOT pg_try_advisory_lock(hashtextextended('splitguard replay', 0)) THEN
    RAISE 'another replay is running in this database';
  END IF;
END $$;
DISCARD TEMP;
CREATE TEMP TABLE replay_receipts (receipt text PRIMARY KEY);
CREATE TEMP TABLE replay_outcomes (transaction text PRIMARY KEY, outcome text, reason text, place serial);
CREATE TEMP TABLE replay_parts (statements text[], phase int, place serial);
CREATE TEMP TABLE replay_book (book oid);
INSERT INTO pg_temp.replay_receipts ${RECEIPTS};
CREATE PROCEDURE pg_temp.advance(sequence regclass, low numeric, high numeric) LANGUAGE plpgsql AS $$
DECLARE step numeric; target numeric; upcoming numeric; bound numeric;
BEGIN
  IF sequence IS NULL OR current_setting('splitguard.rehearse')::boolean THEN RETURN; END IF;
  SELECT seqincrement, CASE WHEN seqincrement > 0 THEN high ELSE low END,
    CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END INTO step, target, bound FROM pg_sequence
    WHERE seqrelid = sequence AND CASE WHEN seqincrement > 0 THEN high ELSE low END BETWEEN seqmin AND seqmax;
  IF NOT FOUND THEN RETURN; END IF;
  EXECUTE format('SELECT last_value + is_called::int * $1 FROM %s', sequence) INTO upcoming USING step;
  -- An id this far ahead was chosen by hand, and following it could use the sequence up.
  IF (target - upcoming) / step > greatest(10000, (bound - upcoming) / step / 10) THEN
    RAISE WARNING 'sequence % is not moved as far as %', sequence, target;
    RETURN;
  END IF;
  -- The last steps are taken with nextval, which unlike setval cannot move a busy sequence backwards.
  IF (target - upcoming) / step > 10000 THEN
    upcoming := setval(sequence, (upcoming + (floor((target - upcoming) / step) - 1) * step)::bigint) + step;
  END IF;
  WHILE (target - upcoming) / step >= 0 LOOP
    upcoming := nextval(sequence) + step;
  END LOOP;
END $$;
CREATE PROCEDURE pg_temp.keep_receipt(line text) LANGUAGE plpgsql AS $$
DECLARE object oid := (SELECT book FROM pg_temp.replay_book); handle int;
BEGIN
  IF object IS NULL THEN
    INSERT INTO pg_temp.replay_book VALUES (lo_create(0)) RETURNING book INTO object;
    EXECUTE format('COMMENT ON LARGE OBJECT %s IS %L', object, '${RECEIPTS_COMMENT}');
    EXECUTE format('GRANT SELECT ON LARGE OBJECT %s TO PUBLIC', object);
  END IF;
  handle := lo_open(object, 131072);
  PERFORM lo_lseek64(handle, 0, 2), lowrite(handle, convert_to(line || chr(10), 'UTF8')), lo_close(handle);
END $$;
CREATE PROCEDURE pg_temp.stage(changes text[], checks text[]) LANGUAGE sql AS $$
  INSERT INTO pg_temp.replay_parts VALUES (changes, 1), (checks, 3) $$;
CREATE FUNCTION pg_temp.attempt(own text[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE part text[]; statement text; affected bigint; number bigint := 0;
BEGIN
  FOR part IN SELECT statements FROM (TABLE pg_temp.replay_parts UNION ALL SELECT own, 2, 0) parts ORDER BY phase, place LOOP
    FOREACH statement IN ARRAY part LOOP
      number := number + 1;
      EXECUTE statement;
      GET DIAGNOSTICS affected = ROW_COUNT;
      IF affected <> 1 THEN RAISE 'its guard matched % rows instead of one', affected; END IF;
    END LOOP;
  END LOOP;
  RETURN NULL;
EXCEPTION
  WHEN insufficient_privilege THEN RAISE;
  WHEN raise_exception OR integrity_constraint_violation OR data_exception OR syntax_error_or_access_rule_violation
    OR invalid_schema_name OR feature_not_supported OR lock_not_available OR transaction_rollback THEN
    RETURN format('statement %s: %s', number, SQLERRM);
END $$;
CREATE PROCEDURE pg_temp.replay(id text, line text, depends_on text[], statements text[]) LANGUAGE plpgsql AS $$
DECLARE cause text; failure text; result text := 'already';
BEGIN
  IF NOT EXISTS (SELECT FROM pg_temp.replay_receipts WHERE receipt = line) THEN
    FOREACH cause IN ARRAY depends_on LOOP
      IF NOT EXISTS (SELECT FROM pg_temp.replay_outcomes WHERE transaction = cause AND outcome <> 'held') THEN
        failure := format('it depends on transaction %s, which is held back', cause);
      END IF;
    END LOOP;
    IF failure IS NULL THEN failure := pg_temp.attempt(statements); END IF;
    result := CASE WHEN failure IS NULL THEN 'applied' ELSE 'held' END;
  END IF;
  IF result = 'applied' AND NOT current_setting('splitguard.rehearse')::boolean THEN CALL pg_temp.keep_receipt(line); END IF;
  INSERT INTO pg_temp.replay_outcomes VALUES (id, result, failure);
  IF EXISTS (TABLE pg_temp.replay_parts) THEN TRUNCATE pg_temp.replay_parts; END IF;
END $$;`;

export const HELD = `SELECT transaction, reason FROM pg_temp.replay_outcomes WHERE outcome = 'held' ORDER BY place`;

export const TOTALS = `SELECT current_database() AS database, count(*) FILTER (WHERE outcome = 'applied')::int AS applied,
  count(*) FILTER (WHERE outcome = 'already')::int AS already, count(*) FILTER (WHERE outcome = 'held')::int AS held
  FROM pg_temp.replay_outcomes`;
