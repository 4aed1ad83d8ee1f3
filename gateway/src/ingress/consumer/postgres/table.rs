//! The statements on the outbox table. None is prepared by name, so they pass through a pooler.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

use crate::ingress::consumer::options::PostgreSql;
use crate::ingress::consumer::with_timeout;

pub struct Table<'a> {
    client: &'a Client,
    /// As the server has quoted it.
    name: String,
    partitions: i32,
    rows_max: i64,
    /// A table of another system's documents need not have that column.
    has_method: bool,
}

pub struct Row {
    pub id: i64,
    /// The one that wrote it.
    pub transaction: String,
    pub method: String,
    /// `None` if it is null or too large.
    pub payload: Option<Bytes>,
}

impl<'a> Table<'a> {
    /// Fails if the table lacks a column, or may not be read or deleted from.
    pub async fn open(client: &'a Client, config: &PostgreSql, has_method: bool) -> Result<Self> {
        let given = [(&config.outbox_table_name as _, Type::TEXT)];
        let name =
            with_timeout(client.query_typed_one("SELECT $1::regclass::text", &given)).await?.get(0);
        let (partitions, rows_max) =
            (config.num_partitions.into(), config.partition_select_limit.into());
        let table = Self { client, name, partitions, rows_max, has_method };
        let form =
            "the outbox must be a table, and no view, with the columns that the manual shows";
        table.read(-1, &[], 0).await.context(form)?;
        table.query(&format!("DELETE FROM {} WHERE false", table.name), &[]).await?;
        Ok(table)
    }

    /// The partition of some row that no node would read.
    pub async fn stray_partition(&self) -> Result<Option<String>> {
        let query = format!(
            "SELECT coalesce(partition::text, 'null') FROM (SELECT partition FROM {} ORDER BY id LIMIT 1000) oldest
             WHERE partition IS NULL OR partition NOT BETWEEN 0 AND $1 - 1 LIMIT 1",
            self.name
        );
        Ok(self.query(&query, &[(&self.partitions, Type::INT4)]).await?.pop().map(|row| row.get(0)))
    }

    pub async fn partitions_with_rows(&self) -> Result<Vec<i32>> {
        // Asked for an equal partition, the planner may scan the whole table for each empty one.
        let query = format!(
            "SELECT number FROM generate_series(0, $1 - 1) AS numbers(number) WHERE number =
             (SELECT partition FROM {} WHERE partition >= numbers.number ORDER BY partition LIMIT 1)",
            self.name
        );
        let rows = self.query(&query, &[(&self.partitions, Type::INT4)]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    /// The first rows of a partition but for those in `passed`, and whether there may be more. The
    /// batch ends with the row that takes it over `bytes_max`.
    pub async fn read(
        &self,
        partition: i32,
        passed: &[i64],
        bytes_max: usize,
    ) -> Result<(Vec<Row>, bool)> {
        let method = if self.has_method { "method" } else { "null" };
        // A database in SQL_ASCII holds any bytes. As text, one bad row would fail the whole query.
        let encoding =
            "CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END";
        let query = format!(
            "WITH head AS (
                 SELECT id, xmin::text AS writer, coalesce({method}::text, '') AS method, payload::text AS body
                 FROM {} WHERE partition = $1 AND id <> ALL($2) ORDER BY id LIMIT $3
             ), sized AS (
                 SELECT *, count(*) OVER () AS found, sum(octet_length(body))
                     OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
                 FROM head
             )
             SELECT id::int8, writer, convert_to(method, {encoding}),
                 CASE WHEN octet_length(body) <= $4 THEN convert_to(body, {encoding}) END, found
             FROM sized WHERE coalesce(bytes_before, 0) <= $4 ORDER BY id",
            self.name
        );
        let bytes_max = bytes_max as i64;
        let values: &Values = &[
            (&partition, Type::INT4),
            (&passed, Type::INT8_ARRAY),
            (&self.rows_max, Type::INT8),
            (&bytes_max, Type::INT8),
        ];
        let rows = self.query(&query, values).await?;
        let found: i64 = rows.first().map_or(0, |row| row.get(4));
        let row = |row: &tokio_postgres::Row| {
            let (id, transaction) = (row.try_get(0)?, row.try_get(1)?);
            let method = String::from_utf8_lossy(row.try_get(2)?).into();
            let payload = row.try_get::<_, Option<&[u8]>>(3)?.map(Bytes::copy_from_slice);
            Ok(Row { id, transaction, method, payload })
        };
        let has_more = found == self.rows_max || found > rows.len() as i64;
        Ok((rows.iter().map(row).collect::<Result<_>>()?, has_more))
    }

    /// Fails if any of them stays, since it would be read again without end.
    pub async fn delete(&self, ids: &[i64]) -> Result<()> {
        let rows = format!("FROM {} WHERE id = ANY($1)", self.name);
        let values: &Values = &[(&ids, Type::INT8_ARRAY)];
        if !ids.is_empty()
            && self.query(&format!("DELETE {rows} RETURNING 1"), values).await?.len() < ids.len()
        {
            let kept = self.query(&format!("SELECT {rows}"), values).await?;
            ensure!(
                kept.is_empty(),
                "DELETE leaves rows in {}: a policy or a trigger keeps them",
                self.name
            );
        }
        Ok(())
    }

    async fn query(&self, query: &str, values: &Values<'_>) -> Result<Vec<tokio_postgres::Row>> {
        with_timeout(self.client.query_typed(query, values)).await
    }
}

type Values<'a> = [(&'a (dyn ToSql + Sync), Type)];
