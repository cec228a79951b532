-- Every process runs this as it starts, one at a time.
SELECT pg_advisory_xact_lock(1);

CREATE EXTENSION IF NOT EXISTS pgcrypto;

CREATE TABLE IF NOT EXISTS products (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    cents integer NOT NULL CHECK (cents >= 0)
);
CREATE TABLE IF NOT EXISTS users (
    name text PRIMARY KEY,
    password_hash text NOT NULL
);
CREATE TABLE IF NOT EXISTS sessions (
    token text PRIMARY KEY DEFAULT gen_random_uuid(),
    name text NOT NULL REFERENCES users,
    expires timestamptz NOT NULL DEFAULT now() + interval '1 day'
);

INSERT INTO products (name, cents)
SELECT 'Product ' || n, 999 FROM generate_series(1, 1000) AS n
WHERE NOT EXISTS (SELECT FROM products);
