from os import environ as env

import sqlalchemy as sa
from idle import idle
from sqlalchemy import orm


class Base(orm.DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    body: orm.Mapped[str]


url = "mysql+pymysql://{DB_USER}:{DB_PASSWORD}@{DB_HOST}:{DB_PORT}/{DB_NAME}?charset=utf8mb4"
engine = sa.create_engine(url.format(**env), pool_pre_ping=True, isolation_level="READ COMMITTED")
sa.inspect(engine).get_columns("notes")
with orm.Session(engine) as session, session.begin():
    session.add(Note(body="hello"))
with orm.Session(engine) as session:
    print(session.get(Note, 1).body)
idle()
